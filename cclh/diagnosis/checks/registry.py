"""The list of all checks."""

from collections.abc import Callable, Iterable

from cclh.api.findings import Finding
from cclh.diagnosis.checks.admission.denial import check_denial
from cclh.diagnosis.checks.admission.pod_quota import check_pod_quota
from cclh.diagnosis.checks.admission.rejections import RejectionCheckRunner
from cclh.diagnosis.checks.admission.service_account import check_service_account
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.dependencies import check_dependencies
from cclh.diagnosis.checks.dns import check_dns
from cclh.diagnosis.checks.node.node_health import check_nodes
from cclh.diagnosis.checks.routing.configured_address import check_configured_addresses
from cclh.diagnosis.checks.routing.failed_connection import check_failed_connections
from cclh.diagnosis.checks.routing.missing_service import check_missing_services
from cclh.diagnosis.checks.routing.network_policy import check_network_policies
from cclh.diagnosis.checks.routing.route_backend import check_route_backends
from cclh.diagnosis.checks.routing.service_port import check_service_ports
from cclh.diagnosis.checks.routing.service_protocol import check_service_protocols
from cclh.diagnosis.checks.routing.service_selector import check_service_selectors
from cclh.diagnosis.checks.running.autoscaler import check_autoscalers
from cclh.diagnosis.checks.running.cpu_throttling import (
    check_cpu_throttling,
    check_throttled_probes,
)
from cclh.diagnosis.checks.running.eviction import check_evictions
from cclh.diagnosis.checks.running.job_failure import check_jobs
from cclh.diagnosis.checks.running.out_of_memory import check_memory_limit, check_out_of_memory
from cclh.diagnosis.checks.running.probe_kill import check_probe_kill
from cclh.diagnosis.checks.running.readiness import check_readiness
from cclh.diagnosis.checks.running.scaled_to_zero import check_scaled_to_zero
from cclh.diagnosis.checks.scheduling.kubelet_rejection import check_kubelet_rejections
from cclh.diagnosis.checks.scheduling.scheduler import check_scheduler
from cclh.diagnosis.checks.scheduling.unschedulable import check_unschedulable
from cclh.diagnosis.checks.start.crash import check_crash, check_start_error
from cclh.diagnosis.checks.start.image_pull import check_image_pull
from cclh.diagnosis.checks.start.init_container import check_init_timeout
from cclh.diagnosis.checks.start.missing_config import check_missing_config
from cclh.diagnosis.checks.start.recorded_events import RecordedEventCheck
from cclh.diagnosis.checks.start.sandbox import check_sandbox
from cclh.diagnosis.checks.state.pod_runner import PodCheckRunner
from cclh.diagnosis.checks.storage.missing_claim import check_missing_claim
from cclh.diagnosis.checks.storage.mount import check_mount
from cclh.diagnosis.checks.storage.storage_class import check_storage_class
from cclh.diagnosis.checks.storage.unbound_claim import check_unbound_claim
from cclh.diagnosis.checks.storage.volume_access import check_volume_errors
from cclh.diagnosis.error_messages.catalog import ErrorCatalog, load_catalog
from cclh.snapshot.tables import Snapshot

type Check = Callable[[CheckContext], Iterable[Finding]]

# The first pod check with a finding explains a pod, so deeper causes come before their effects.
_POD_CHECKS = PodCheckRunner(
    unscheduled_checks=(
        check_missing_claim,
        check_storage_class,
        check_unbound_claim,
        check_unschedulable,
        check_scheduler,
    ),
    scheduled_checks=(
        check_image_pull,
        check_missing_config,
        check_mount,
        check_memory_limit,
        check_sandbox,
        check_start_error,
        check_out_of_memory,
        check_throttled_probes,
        check_probe_kill,
        check_crash,
        check_init_timeout,
        check_readiness,
    ),
)

CHECKS: tuple[Check, ...] = (
    check_nodes,
    RejectionCheckRunner((check_pod_quota, check_service_account, check_denial)),
    _POD_CHECKS,
    RecordedEventCheck(_POD_CHECKS),
    check_kubelet_rejections,
    check_volume_errors,
    check_evictions,
    check_cpu_throttling,
    check_scaled_to_zero,
    check_autoscalers,
    check_jobs,
    check_dns,
    check_dependencies,
    check_service_selectors,
    check_service_ports,
    check_service_protocols,
    check_missing_services,
    check_route_backends,
    check_network_policies,
    check_configured_addresses,
    check_failed_connections,
)


def run_checks(snapshot: Snapshot, catalog: ErrorCatalog | None = None) -> list[Finding]:
    """Return the findings of all checks on `snapshot`."""
    return collect_findings(CheckContext(snapshot, catalog or load_catalog()))


def collect_findings(context: CheckContext) -> list[Finding]:
    """Like `run_checks`, for a `context` that the caller uses too."""
    return [finding for check in CHECKS for finding in check(context)]
