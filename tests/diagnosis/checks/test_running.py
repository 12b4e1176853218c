"""Tests the checks for limits, probes, replica counts and Jobs."""

import pytest

from cclh.api.findings import Impact
from tests.support.finding_assertions import get_only_fault, list_faults
from tests.support.object_builders import (
    build_condition,
    build_crashing_pod,
    build_event,
    build_log_rows,
    build_object,
    build_pod,
    build_termination,
    build_workload,
    check_objects,
    get_past_time,
)

PROBE = {"httpGet": {"path": "/health", "port": 80}}
REFUSED = "probe failed: dial tcp 10.0.0.1:80: connect: connection refused"
SERVICE = build_object("Service", "api", spec={"selector": {"app": "api"}, "ports": [{"port": 80}]})


def build_series(metric, family, before, after):
    row = {"entity": "api-0", "metric": metric, "family": family}
    return [
        row | {"time": get_past_time(age), "value": before if age > 200 else after}
        for age in range(600, 0, -30)
    ]


@pytest.mark.parametrize("kind", ["Liveness", "Startup"])
@pytest.mark.parametrize("has_events", [True, False])
def test_a_kill_by_a_probe_is_no_crash(kind, has_events):
    workload = build_workload("api", container={f"{kind.lower()}Probe": PROBE})
    pod = build_crashing_pod(workload, exit_code=143, duration=30)
    events = [
        build_event(pod, "Killing", f"Container app failed {kind.lower()} probe", age=21),
        build_event(pod, "Unhealthy", f"{kind} {REFUSED}", age=21),
    ]
    finding = get_only_fault(workload, pod, *(events if has_events else ()))
    assert finding.cause.reason == f"{kind}ProbeFailed"


def test_an_oom_kill_is_no_probe_failure():
    container = {"livenessProbe": PROBE, "resources": {"limits": {"memory": "24Mi"}}}
    workload = build_workload("api", container=container)
    pod = build_crashing_pod(workload, exit_code=137, reason="OOMKilled", duration=30)
    finding = get_only_fault(workload, pod, build_event(pod, "Unhealthy", f"Liveness {REFUSED}"))
    assert finding.cause.reason == "OOMKilled"
    assert "24Mi" in finding.explanation


def test_the_usual_probe_failure_is_quoted():
    workload = build_workload("api", container={"readinessProbe": PROBE})
    pod = build_pod(workload, age=30, ready=False)
    usual = "Readiness probe failed: HTTP probe failed with statuscode: 404"
    events = [
        build_event(pod, "Unhealthy", usual, count=9),
        build_event(pod, "Unhealthy", f"Readiness {REFUSED}", age=1),
    ]
    assert get_only_fault(workload, pod, *events).cause.message == usual


@pytest.mark.parametrize(("age", "count"), [(1, 0), (30, 0), (100, 0), (200, 0), (400, 1)])
def test_a_rollout_may_take_as_long_to_start_as_the_old_pod_did(age, count):
    workload = build_workload("api", container={"readinessProbe": PROBE})
    old = build_pod(workload, status={"conditions": [build_condition("Ready", "True", 3500)]})
    new = build_pod(workload, 1, age=age, ready=False)
    event = build_event(new, "Unhealthy", f"Readiness {REFUSED}", age=1, first_age=age)
    assert [item.impact for item in list_faults(workload, old, new, event)] == [
        Impact.STALLED
    ] * count


@pytest.mark.parametrize(
    ("ratio", "latency", "count"), [(0.9, 0.5, 1), (0.9, 0.1, 0), (0.1, 0.5, 0)]
)
def test_throttling_needs_harm(ratio, latency, count):
    workload = build_workload("api", container={"resources": {"limits": {"cpu": "50m"}}})
    metrics = build_series("cpu_throttled_ratio", "cpu", 0.0, ratio) + build_series(
        "p95", "latency", 0.1, latency
    )
    findings = list_faults(workload, build_pod(workload), metrics=metrics)
    assert [(item.cause.reason, item.since) for item in findings] == [
        ("CPUThrottled", get_past_time(180))
    ] * count


@pytest.mark.parametrize(
    ("error", "count"),
    [
        ("context deadline exceeded", 1),
        ("net/http: request canceled (Client.Timeout exceeded while awaiting headers)", 1),
        ("connection reset by peer", 0),
    ],
)
def test_probe_timeouts_show_harm_of_throttling(error, count):
    workload = build_workload("api")
    pod = build_pod(workload)
    event = build_event(pod, "Unhealthy", f"Liveness probe failed: {error}", count=5)
    metrics = build_series("cpu_throttled_ratio", "cpu", 0.0, 0.9)
    findings = list_faults(workload, pod, event, metrics=metrics)
    assert [finding.cause.reason for finding in findings] == ["CPUThrottled"] * count


@pytest.mark.parametrize(("pod_age", "count"), [(220, 1), (3600, 0)])
def test_without_latency_only_a_throttled_release_is_reported(pod_age, count):
    workload = build_workload("api")
    metrics = build_series("cpu_throttled_ratio", "cpu", 0.0, 0.9)
    assert (
        len(list_faults(workload, SERVICE, build_pod(workload, age=pod_age), metrics=metrics))
        == count
    )


def test_throttling_explains_a_failing_probe():
    workload = build_workload("api", container={"livenessProbe": PROBE})
    pod = build_crashing_pod(workload, exit_code=137, duration=40)
    finding = get_only_fault(
        workload, pod, metrics=build_series("cpu_throttled_ratio", "cpu", 0.9, 0.9)
    )
    assert (finding.cause.reason, finding.impact) == ("CPUThrottled", Impact.OUT_OF_SERVICE)


@pytest.mark.parametrize(
    ("message", "age", "count"),
    [
        ('Usage of EmptyDir volume "tmp" exceeds the limit "5Mi".', 60, 1),
        ("The node was low on resource: memory.", 60, 1),
        ("The node was low on resource: memory.", 800, 0),
        ("Evicted pod: Underutilized", 60, 0),
    ],
)
def test_only_a_recent_eviction_by_the_kubelet_is_a_fault(message, age, count):
    workload = build_workload("api")
    pod = build_pod(workload)
    findings = list_faults(workload, pod, build_event(pod, "Evicted", message, age=age))
    assert [finding.cause.reason for finding in findings] == ["Evicted"] * count


def build_scaled_down(age):
    workload = build_workload("api", replicas=0)
    message = "Scaled down replica set api-1 from 3 to 0"
    return [workload, SERVICE, build_event(workload, "ScalingReplicaSet", message, age=age)]


def test_a_recent_scale_down_suggests_the_earlier_count():
    finding = get_only_fault(*build_scaled_down(60))
    assert finding.cause.command == "kubectl -n shop scale deployment/api --replicas=3"


def test_an_old_scale_down_matters_only_if_the_workload_is_called():
    assert not list_faults(*build_scaled_down(2000))
    assert list_faults(*build_scaled_down(2000), calls=[{"caller": "web", "callee": "api"}])


def test_a_scale_down_by_an_autoscaler_or_after_a_switch_is_no_fault():
    spec = {"minReplicas": 0, "maxReplicas": 3, "scaleTargetRef": {"name": "api"}}
    assert not list_faults(
        *build_scaled_down(60), build_object("HorizontalPodAutoscaler", "api", spec=spec)
    )
    successor = build_workload("api")
    successor["metadata"]["name"] = "api-green"
    assert not list_faults(*build_scaled_down(60), successor, build_pod(successor))


@pytest.mark.parametrize(
    ("utilization", "age", "count"), [(190, 200, 1), (190, 10, 0), (70, 200, 0)]
)
def test_an_autoscaler_at_its_limit_needs_a_lasting_overload(utilization, age, count):
    def build_metrics(field, value):
        return [
            {"type": "Resource", "resource": {"name": "cpu", field: {"averageUtilization": value}}}
        ]

    condition = build_condition("ScalingLimited", "True", age, reason="TooManyReplicas")
    autoscaler = build_object(
        "HorizontalPodAutoscaler",
        "api",
        spec={
            "maxReplicas": 1,
            "scaleTargetRef": {"name": "api"},
            "metrics": build_metrics("target", 60),
        },
        status={"conditions": [condition], "currentMetrics": build_metrics("current", utilization)},
    )
    workload = build_workload("api")
    findings = list_faults(workload, build_pod(workload), autoscaler)
    assert [finding.cause.reason for finding in findings] == ["AutoscalerAtLimit"] * count


def build_job(name, age, condition_type, owner=None):
    template = build_workload("report", restartPolicy="Never")["spec"]["template"]
    conditions = [build_condition(condition_type, "True", age)] if condition_type else []
    return build_object(
        "Job",
        name,
        age=age,
        owner=owner,
        spec={"template": template},
        status={"conditions": conditions},
    )


def test_a_cron_job_is_reported_until_a_run_succeeds():
    cron_job = build_object("CronJob", "report", spec={})
    jobs = [build_job(f"report-{age}", age, "Failed", cron_job) for age in (120, 60)]
    pod = build_pod(
        jobs[1], age=60, ready=False, status={"phase": "Failed"}, state=build_termination()
    )
    finding = get_only_fault(cron_job, *jobs, pod, logs=build_log_rows(pod, "ERROR: no table"))
    assert (finding.entity, finding.cause.reason, finding.cause.message) == (
        "report",
        "JobFailed",
        "ERROR: no table",
    )
    assert finding.since == get_past_time(120)
    assert not check_objects(cron_job, *jobs, pod, build_job("report-5", 5, "Complete", cron_job))


def test_an_old_job_and_a_single_retry_are_no_faults():
    assert not list_faults(build_job("report", 5000, "Failed"))
    job = build_job("report", 60, None)
    assert not list_faults(job, build_pod(job, age=60, ready=False, state=build_termination()))
