"""Selector monitoring and two releases, as operator processes with the chart's RBAC permissions."""

import contextlib
import json

import yaml

from lab import processes
from lab.cluster import run_command, wait_until
from lab.shops import generate_namespace_name
from tests.support.operator_e2e import CHART

RBAC_KINDS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


class ProcessRelease:
    """The release `name`, which watches `namespaces` and monitors the labeled ones."""

    def __init__(self, lab, directory, name, release_namespace, namespaces):
        self.lab, self.identity = lab, f"{release_namespace}/{name}"
        values = {
            "watchNamespaces": namespaces,
            "autoMonitor": {"enabled": True, "namespaceSelector": "monitored"},
            "backends": {"prometheus": {"url": lab.prometheus}},
        }
        chart_options = f"--namespace={release_namespace}", "--set=crds.install=false", "--values=-"
        rendered = run_command(
            "helm", "template", name, CHART, *chart_options, stdin=json.dumps(values)
        )
        self.manifests = [
            item for item in yaml.safe_load_all(rendered) if item and item["kind"] in RBAC_KINDS
        ]
        lab.apply_manifests(*self.manifests)
        path = lab.export_kubeconfig(directory / f"{name}.conf", release_namespace, name)
        settings = values | {"service": {"namespace": release_namespace, "name": name}}
        self.operator = processes.Operator(directory / name, settings, {"KUBECONFIG": str(path)})

    def uninstall_release(self):
        self.operator.kill_process()
        manifests = yaml.safe_dump_all(self.manifests)
        self.lab.run_kubectl("delete", "--ignore-not-found", "--filename=-", stdin=manifests)


def test_selected_namespace_is_monitored_by_one_release_until_it_is_uninstalled(lab, tmp_path):
    selected, unselected = namespaces = [generate_namespace_name() for _ in range(2)]

    def list_items(resource, namespace=selected, *options):
        return lab.get_json(resource, "--namespace", namespace, *options)["items"]

    def get_holder():
        leases = list_items("leases", selected, "--field-selector=metadata.name=cclh-owner")
        return leases and leases[0]["spec"]["holderIdentity"]

    with contextlib.ExitStack() as stack:
        processes.install_crds(lab)
        lab.apply_namespace(selected, {"monitored": "true"})
        lab.apply_namespace(unselected)
        stack.callback(lab.run_kubectl, "delete", "namespace", *namespaces, "--wait=false")
        releases = {}
        for name in ("cclh-a", "cclh-b"):
            release = ProcessRelease(lab, tmp_path, name, unselected, namespaces)
            stack.callback(release.uninstall_release)
            releases[release.identity] = release

        owner = releases.pop(wait_until(get_holder, "a claim", 240))
        (standby,) = releases.values()
        wait_until(lambda: "EmptyNamespace" in json.dumps(list_items("rcamonitors")), "a poll")
        conflicts = "events", selected, "--field-selector=reason=NamespaceConflict"
        # The session's release may report a conflict too, since it watches every namespace.
        expected = f"{owner.identity} acts in it, and {standby.identity} is on standby"
        wait_until(lambda: expected in json.dumps(list_items(*conflicts)), "the conflict's Event")
        assert [item.operator.get_metric("cclh_monitors") for item in (owner, standby)] == [1, 0]
        assert list_items("rcamonitors", unselected) == []

        owner.uninstall_release()
        # Less than the takeover timeout: the garbage collector deletes the claim.
        wait_until(lambda: get_holder() == standby.identity, "the takeover", 80)
        assert "Traceback" not in owner.operator.get_logs() + standby.operator.get_logs()
