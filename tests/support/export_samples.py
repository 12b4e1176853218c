"""Builds exported files, in namespace shop, and imports them."""

import json

from cclh.importing.snapshot_importer import import_files
from tests.support.object_builders import NOW, build_crashing_pod, build_pod, build_workload

END = int(NOW.timestamp())
START = END - 300


def import_contents(directory, contents, **options):
    """Write `contents` (relative path to bytes, text or JSON), and import `directory`."""
    for name, content in contents.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, (str, bytes)) else json.dumps(content, indent=4)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return import_files([directory], **options)


def build_list(*items):
    return {"apiVersion": "v1", "items": list(items), "kind": "List", "metadata": {}}


def build_shop_objects():
    """Return the StatefulSets api, whose pod crashes, and web, and their pods api-0 and web-0."""
    api, web = (build_workload(name, kind="StatefulSet") for name in ("api", "web"))
    items = api, web, build_crashing_pod(api), build_pod(web)
    return [{"apiVersion": "v1" if item["kind"] == "Pod" else "apps/v1"} | item for item in items]


def build_series(name, values, *, step=15, start=START, **labels):
    """Return a series of a range query. A `name` of None is a result without `__name__`."""
    samples = [[start + index * step, str(value)] for index, value in enumerate(values)]
    return {"metric": ({"__name__": name} if name else {}) | labels, "values": samples}


def build_reply(*series):
    return {"status": "success", "data": {"resultType": "matrix", "result": list(series)}}


def get_values(snapshot, metric):
    """Return the values of `metric`, ordered by entity and time."""
    return snapshot.metrics.filter(metric=metric)["value"].to_list()
