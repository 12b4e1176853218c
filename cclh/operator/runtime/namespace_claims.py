"""Decides which of several releases acts in a namespace, with a Lease in that namespace.

The holder does not renew its Leases, since that would be a stream of writes per namespace. Instead,
a release on standby sets a probe annotation, which the holder removes. If a probe stays for
TAKEOVER_SECONDS, the holder is gone. Clocks of different processes are never compared.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from cclh.api import meta
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import suppress_statuses
from cclh.operator import config
from cclh.operator.runtime import metrics
from cclh.operator.runtime.leader_election import LEASE_KIND
from cclh.operator.runtime.release_owner import fetch_owner_references

LEASE_NAME = "cclh-owner"
_LABEL = f"{meta.GROUP}/namespace-claim"
STANDBY_ANNOTATION = f"{meta.GROUP}/standby"  # the release that last sent a probe
_PROBE_ANNOTATION = f"{meta.GROUP}/probe"
# The values of a probe. A release that lists a namespace in `watchNamespaces` takes precedence over
# one that watches the whole cluster.
_LISTED, _CLUSTER_WIDE = "listed", "cluster-wide"
# Guesses. The takeover time allows the holder to restart.
SYNC_INTERVAL_SECONDS = 5
PROBE_INTERVAL_SECONDS = 30
TAKEOVER_SECONDS = 90
# Derived: a release reads a claim again well before another can have taken it over.
_MAX_CLAIM_AGE_SECONDS = TAKEOVER_SECONDS / 3

logger = logging.getLogger(__name__)


@dataclass
class _Claim:
    """A namespace's Lease, as last read. Times are monotonic seconds."""

    holder: str
    read_at: float
    version: str | None = None
    unchanged_since: float = 0


class NamespaceClaims:
    """The claims of the release that `settings` describes."""

    def __init__(
        self,
        api: resource_client.ApiClient,
        settings: config.OperatorConfig,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._api, self._settings, self._clock = api, settings, clock
        self._client = resource_client.ResourceClient(api, LEASE_KIND)
        self._identity = f"{settings.service.namespace}/{settings.service.name}"
        self._claims: dict[str, _Claim] = {}
        self._lock = threading.Lock()

    def is_owner(self, namespace: str) -> bool:
        """Return whether this release acts in `namespace`, and claim it if no release has."""
        claim = self._claims.get(namespace)
        if claim is None or self._clock() - claim.read_at > _MAX_CLAIM_AGE_SECONDS:
            with self._lock:
                claim = self._read_or_create_claim(namespace)
        return claim.holder == self._identity

    def synchronize_claims(self) -> None:
        """Read all claims, clear and send probes, and take over from a release that is gone."""
        with self._lock:
            listed_at = self._clock()
            leases = {
                lease["metadata"]["namespace"]: lease
                for lease in self._client.list_permitted_objects(self._settings.scopes, _LABEL)
            }
            for namespace, claim in list(self._claims.items()):
                is_expired = listed_at - claim.read_at > _MAX_CLAIM_AGE_SECONDS
                if namespace not in leases and (claim.version or is_expired):
                    del self._claims[namespace]
            for lease in leases.values():
                # After a conflict or a deletion, the next call reads the Lease again.
                with suppress_statuses(404, 409):
                    self._advance_claim(lease, self._record_claim(lease, listed_at))
            metrics.STANDBY_NAMESPACES.set(
                sum(claim.holder != self._identity for claim in self._claims.values())
            )
        for namespace in self._settings.watch_namespaces:
            self.is_owner(namespace)

    def _read_or_create_claim(self, namespace: str) -> _Claim:
        read_at, key = self._clock(), meta.NamespacedName(namespace, LEASE_NAME)
        lease = None
        with suppress_statuses(403, 404):
            if (lease := self._client.get_object(key)) is None:
                body = self._build_lease(namespace)
                body["metadata"] |= {"name": LEASE_NAME, "labels": {_LABEL: "true"}}
                with suppress_statuses(409):
                    lease = self._client.create_object(namespace, body)
                lease = lease or self._client.get_object(key)
        if lease:
            return self._record_claim(lease, read_at)
        # The namespace is terminating, or the role lacks Leases. Finalizers must still be removed.
        self._claims[namespace] = _Claim(self._identity, read_at)
        return self._claims[namespace]

    def _record_claim(self, lease: resource_client.Body, read_at: float) -> _Claim:
        metadata = meta.Metadata.model_validate({"generation": 0, **lease["metadata"]})
        holder = lease.get("spec", {}).get("holderIdentity") or ""
        previous = self._claims.get(metadata.namespace)
        claim = _Claim(holder, read_at, metadata.resource_version, self._clock())
        if previous and previous.version == claim.version:
            claim.unchanged_since = previous.unchanged_since
        elif previous is None and not _get_probe(lease):
            claim.unchanged_since -= PROBE_INTERVAL_SECONDS  # The first probe is due at once.
        self._claims[metadata.namespace] = claim
        if holder != self._identity and (previous is None or previous.holder != holder):
            message = (
                f"The releases {holder} and {self._identity} both watch this namespace. {holder} "
                f"acts in it, and {self._identity} is on standby."
            )
            self._client.record_event(
                metadata, ConditionReason.NAMESPACE_CONFLICT, message, is_normal=False
            )
        return claim

    def _advance_claim(self, lease: resource_client.Body, claim: _Claim) -> None:
        metadata, probe = lease["metadata"], _get_probe(lease)
        namespace, unchanged_seconds = metadata["namespace"], self._clock() - claim.unchanged_since
        is_listed, is_held = bool(self._settings.watch_namespaces), claim.holder == self._identity
        standby = metadata.get("annotations", {}).get(STANDBY_ANNOTATION)
        changes: resource_client.Body
        if is_held and probe == _LISTED and standby and not is_listed:
            # The probe stays, so that the new holder writes its own owner reference.
            changes = {"metadata": {"ownerReferences": None}, "spec": {"holderIdentity": standby}}
        elif probe and (is_held or unchanged_seconds >= TAKEOVER_SECONDS):
            changes = self._build_lease(namespace)
            changes["metadata"]["annotations"] = {_PROBE_ANNOTATION: None}
            if standby == self._identity:
                changes["metadata"]["annotations"][STANDBY_ANNOTATION] = None
                logger.info("%s: taking over the namespace", namespace)
        elif not (probe or is_held) and unchanged_seconds >= PROBE_INTERVAL_SECONDS:
            annotations = {
                _PROBE_ANNOTATION: _LISTED if is_listed else _CLUSTER_WIDE,
                STANDBY_ANNOTATION: self._identity,
            }
            changes = {"metadata": {"annotations": annotations}}
        else:
            return
        changes["metadata"]["resourceVersion"] = claim.version
        patched = self._client.patch_object(meta.NamespacedName(namespace, LEASE_NAME), changes)
        self._record_claim(patched, claim.read_at)

    def _build_lease(self, namespace: str) -> resource_client.Body:
        owners = fetch_owner_references(self._api, self._settings, "claims", namespace)
        return {"metadata": {"ownerReferences": owners}, "spec": {"holderIdentity": self._identity}}


def _get_probe(lease: resource_client.Body) -> str | None:
    probe: str | None = lease["metadata"].get("annotations", {}).get(_PROBE_ANNOTATION)
    return probe
