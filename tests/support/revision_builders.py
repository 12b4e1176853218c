"""Builders for the revisions and managedFields that record an object's changes."""

import copy

from tests.support.object_builders import build_object, build_workload, format_past_time


def build_revision(workload, number, age, **container):
    """Return revision `number` of `workload`, whose container has the fields in `container`."""
    template = copy.deepcopy(workload["spec"]["template"])
    template["spec"]["containers"][0] |= container
    name, fields = f"{workload['metadata']['name']}-{number}", {"spec": {"template": template}}
    if workload["kind"] != "Deployment":
        return build_object(
            "ControllerRevision", name, age=age, owner=workload, revision=number, data=fields
        )
    template["metadata"]["labels"]["pod-template-hash"] = str(number)
    metadata = {"annotations": {"deployment.kubernetes.io/revision": str(number)}}
    return build_object("ReplicaSet", name, age=age, owner=workload, metadata=metadata, **fields)


def add_write(item, manager, age, path):
    """Record in `item` that `manager` wrote the field at `path`, a list of keys. Return `item`."""
    field_set = {}
    for key in reversed(path):
        field_set = {key if key.startswith("k:") else f"f:{key}": field_set}
    entry = {"manager": manager, "time": format_past_time(age), "fieldsV1": field_set}
    item["metadata"].setdefault("managedFields", []).append(entry)
    return item


def build_image_rollout(kind="Deployment"):
    """Return workload api and two revisions. kubectl-set changed its image 100 s ago."""
    workload = add_write(build_workload("api", kind=kind), "helm", 3600, ["spec", "selector"])
    image_path = ["spec", "template", "spec", "containers", 'k:{"name":"app"}', "image"]
    add_write(workload, "kubectl-set", 100, image_path)
    return (
        workload,
        build_revision(workload, 1, 3600, image="old"),
        build_revision(workload, 2, 100),
    )
