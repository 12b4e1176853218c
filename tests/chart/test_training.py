"""Tests for the chart's training Job template, permissions and network policy."""

from tests.support.helm_chart import (
    get_manifest,
    get_operator_config,
    list_manifests,
    render_chart,
    requires_helm,
)

pytestmark = requires_helm


def get_training_config(documents):
    return get_operator_config(documents).training


def test_training_pod_has_no_permissions_and_no_operator_labels():
    documents = render_chart()
    pod = get_training_config(documents).pod
    assert pod["spec"]["automountServiceAccountToken"] is False
    bindings = list_manifests(documents, "RoleBinding") + list_manifests(
        documents, "ClusterRoleBinding"
    )
    bound_accounts = {subject["name"] for binding in bindings for subject in binding["subjects"]}
    assert pod["spec"]["serviceAccountName"] not in bound_accounts
    assert (
        not get_manifest(documents, "Service")["spec"]["selector"].items()
        & pod["metadata"]["labels"].items()
    )
    assert "nvidia" not in str(pod)


def test_training_gpus_apply_to_job_only():
    documents = render_chart(
        training={"gpus": 4, "image": "cclh:cuda"}, gpu={"nodeSelector": {"a": "b"}}
    )
    settings = get_training_config(documents)
    (container,) = settings.pod["spec"]["containers"]
    assert (container["image"], container["resources"]["limits"]["nvidia.com/gpu"]) == (
        "cclh:cuda",
        4,
    )
    assert (settings.processes, settings.pod["spec"]["nodeSelector"]) == (4, {"a": "b"})
    assert settings.pod["spec"]["tolerations"][0]["key"] == "nvidia.com/gpu"
    assert "nvidia" not in str(get_manifest(documents, "Deployment"))
    assert "'nvidia.com/gpu': 1" in str(
        get_training_config(render_chart(gpu={"enabled": True})).pod
    )


def test_multi_pod_training_has_headless_service_and_network_policy():
    documents = render_chart(training={"pods": 2})
    pod = get_training_config(documents).pod
    services = {
        service["metadata"]["name"]: service["spec"]
        for service in list_manifests(documents, "Service")
    }
    assert services[pod["spec"]["subdomain"]]["selector"] == pod["metadata"]["labels"]
    peers = {"podSelector": {"matchLabels": pod["metadata"]["labels"]}}
    assert get_manifest(documents, "NetworkPolicy")["spec"]["ingress"] == [{"from": [peers]}]


def test_disabled_training_grants_no_job_permissions():
    documents = render_chart(training={"enabled": False})
    rules = [rule for role in list_manifests(documents, "Role") for rule in role["rules"]]
    assert get_training_config(documents) is None
    assert not any({"jobs", "secrets"} & set(rule["resources"]) for rule in rules)


def test_training_pod_without_cpu_request_uses_one_thread():
    def get_thread_variable(**values):
        (container,) = get_training_config(render_chart(training=values)).pod["spec"]["containers"]
        return next(
            variable for variable in container["env"] if variable["name"] == "POLARS_MAX_THREADS"
        )

    assert get_thread_variable()["valueFrom"]["resourceFieldRef"]["resource"] == "requests.cpu"
    assert get_thread_variable(resources={"requests": None})["value"] == "1"
