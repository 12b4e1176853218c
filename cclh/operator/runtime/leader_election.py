"""Leader election with a Lease, so that only one operator of a release writes at a time.

Clocks of different processes are never compared. A candidate waits until the Lease has not changed
for DURATION_SECONDS, and the holder starts a write only if it would time out before then. An
operator that was paused or partitioned therefore detects the loss of the Lease before it writes.
"""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable

from cclh import errors
from cclh.api import meta
from cclh.api.reasons import ConditionReason
from cclh.clients.kubernetes import resource_client
from cclh.clients.kubernetes.errors import ApiError

LEASE_KIND = meta.ResourceType("coordination.k8s.io/v1", "Lease", "leases")
# A guess. A shorter duration gives faster failover and more frequent renewals.
DURATION_SECONDS = 20
# Derived: a write that starts this long after a renewal times out before the Lease expires.
_WRITE_WINDOW_SECONDS = DURATION_SECONDS - resource_client.TIMEOUT_SECONDS
# A guess. It allows two renewals within _WRITE_WINDOW_SECONDS.
_RENEW_INTERVAL_SECONDS = 4

logger = logging.getLogger(__name__)


class LeaseLostError(errors.BackendError):
    """This operator no longer holds the Lease."""

    reason = ConditionReason.REPLACED


def get_holder_identity() -> str:
    """Return the holder identity: the pod's UID in CCLH_POD, or else a random name.

    A pod's containers never overlap, so a restarted container can reuse the Lease immediately.
    """
    return os.environ.get("CCLH_POD") or f"{socket.gethostname()}_{secrets.token_hex(4)}"


class Lease:
    """The Lease `key`, as seen by the candidate `holder`. `clock` returns monotonic seconds."""

    def __init__(
        self,
        lease_client: resource_client.ResourceClient,
        key: meta.NamespacedName,
        holder: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._lease_client, self._key, self._holder, self._clock = lease_client, key, holder, clock
        self._renewal_lock = threading.Lock()
        self._write_deadline = -float("inf")
        # The last observed resourceVersion, and when it was first observed.
        self._observed_version: tuple[str | None, float] | None = None
        self._stop_event = threading.Event()

    def try_acquire(self) -> bool:
        """Make one attempt to acquire the Lease, and return whether it succeeded."""
        lease = self._lease_client.get_object(self._key)
        version, holder = (
            lease["metadata"]["resourceVersion"] if lease else None,
            _get_holder(lease),
        )
        if self._observed_version is None and holder:
            logger.info("the Lease %s is held by %s", self._key, holder)
        # A deleted Lease is not free: its holder may still be writing.
        is_free = holder in (None, self._holder) if lease else self._observed_version is None
        if self._observed_version is None or self._observed_version[0] != version:
            self._observed_version = version, self._clock()
        if not is_free and self._clock() - self._observed_version[1] < DURATION_SECONDS:
            return False
        try:
            self._write_lease(lease, self._holder)
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        logger.info("holding the Lease %s as %s", self._key, self._holder)
        return True

    def check_leadership(self) -> None:
        """Return if a write may start now, renewing the Lease if needed.

        Raises LeaseLostError if the Lease is lost, and ApiError if it cannot be renewed.
        """
        if self._clock() >= self._write_deadline:
            with self._renewal_lock:
                if self._clock() >= self._write_deadline:
                    self._renew_lease()

    def run_renewal_loop(self) -> None:
        """Renew the Lease until it is released or lost. API errors are logged and retried."""
        while not self._stop_event.wait(_RENEW_INTERVAL_SECONDS):
            try:
                with self._renewal_lock:
                    self._renew_lease()
            except ApiError as error:
                logger.warning("the Lease %s was not renewed: %s", self._key, error)
            except LeaseLostError:
                break

    def release(self) -> None:
        """Stop renewing and clear the holder, so that a successor need not wait for expiry."""
        self._stop_event.set()
        with self._renewal_lock:
            try:
                if _get_holder(lease := self._lease_client.get_object(self._key)) == self._holder:
                    self._write_lease(lease, None)
            except ApiError as error:
                logger.warning(
                    "the Lease %s cannot be released and will expire: %s", self._key, error
                )
            self._write_deadline = -float("inf")

    def _renew_lease(self) -> None:
        if not self._stop_event.is_set():
            lease = self._lease_client.get_object(self._key)
            if lease is None or _get_holder(lease) == self._holder:
                self._write_lease(lease, self._holder)
                return
            self._stop_event.set()
        self._write_deadline = -float("inf")
        raise LeaseLostError(f"this operator no longer holds the Lease {self._key}")

    def _write_lease(self, observed_lease: resource_client.Body | None, holder: str | None) -> None:
        """Set the Lease's `holder`. Fails with 409 if `observed_lease` is stale."""
        started_at = self._clock()
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": DURATION_SECONDS,
            "renewTime": meta.get_current_time().isoformat(timespec="microseconds"),
        }
        if observed_lease is None:
            body = {"metadata": {"name": self._key.name}, "spec": spec}
            self._lease_client.create_object(self._key.namespace, body)
        else:
            metadata = {"resourceVersion": observed_lease["metadata"]["resourceVersion"]}
            self._lease_client.patch_object(self._key, {"metadata": metadata, "spec": spec})
        self._write_deadline = started_at + _WRITE_WINDOW_SECONDS


def _get_holder(lease: resource_client.Body | None) -> str | None:
    return (lease or {}).get("spec", {}).get("holderIdentity") or None
