"""Loads and serializes graphs and faults. Errors name the file, the line and the reason."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import pydantic
import yaml

from cclh.errors import InputError
from cclh.pubsub.graph import schema, validation, yaml_documents

VEHICLE_DIRECTORY = Path(__file__).with_name("vehicle")


_ERROR_MESSAGES = {
    "missing": "missing",
    "model_type": "expected keys with values, such as `key: value`",
    "tuple_type": "expected a list",
    "too_long": "a range is two numbers, [low, high]",
    "string_type": "expected a name",
    **dict.fromkeys(("int_parsing", "int_type"), "expected an integer"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "expected true or false"),
}


def list_yaml_files(directory: Path) -> list[Path]:
    """Return the sorted YAML files in `directory`, except hidden ones such as editor backups."""
    directory = resolve_bundled_path(directory)
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    file_paths = [
        path
        for path in sorted(directory.iterdir())
        if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".")
    ]
    if not file_paths:
        raise InputError(f"{directory}: the directory has no .yaml files")
    return file_paths


def resolve_bundled_path(path: Path) -> Path:
    """Resolve `vehicle/...` to the bundled files, unless the working directory has `vehicle`."""
    is_bundled = (
        path.parts[:1] == (VEHICLE_DIRECTORY.name,) and not Path(VEHICLE_DIRECTORY.name).exists()
    )
    return VEHICLE_DIRECTORY.parent / path if is_bundled else path


def list_graph_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with each directory replaced by its YAML files."""
    file_paths = map(resolve_bundled_path, paths)
    return [
        file for path in file_paths for file in (list_yaml_files(path) if path.is_dir() else [path])
    ]


def load_graph(paths: Sequence[Path]) -> schema.Graph:
    """Merge the nodes of all files and directories in `paths`, in order, and validate the graph."""
    nodes: list[schema.Node] = []
    origins: list[tuple[yaml_documents.Document, int]] = []
    for path in list_graph_files(paths):
        for document in yaml_documents.read_documents(path):
            if isinstance(document.content, dict) and "inject_to" in document.content:
                raise document.make_error((), "this is a fault, where a graph was expected")
            if isinstance(document.content, list):
                raise document.make_error((), "the list of nodes belongs under `nodes:`")
            document_nodes = _validate_document(schema.Graph, document, document.content).nodes
            nodes += document_nodes
            origins += [(document, node_index) for node_index in range(len(document_nodes))]
            if len(nodes) > schema.MAX_NODES:
                raise InputError(
                    f"{path}: more than {schema.MAX_NODES:,} nodes, which is the limit"
                )
    if not nodes:
        raise InputError(f"{paths[0]}: the graph has no nodes")
    graph = schema.Graph(nodes=tuple(nodes))
    try:
        validation.validate_graph(graph)
    except validation.GraphValidationError as error:
        document, node_index = origins[int(error.location[1])]
        raise document.make_error(("nodes", node_index, *error.location[2:]), str(error)) from None
    return graph


def load_faults(
    paths: Sequence[Path], graph: schema.Graph, stop: int, inject_at: int | None = None
) -> list[schema.Fault]:
    """Load and validate one fault per YAML document in `paths`.

    If `inject_at` is set, all faults are shifted equally so that the earliest is at that time.
    """
    fault_documents = [
        document
        for path in paths
        for document in yaml_documents.read_documents(resolve_bundled_path(path))
    ]
    faults = []
    for document in fault_documents:
        content = document.content
        if isinstance(content, dict) and "nodes" in content:
            raise document.make_error((), "this is a graph, where a fault was expected")
        if isinstance(content, list):
            raise document.make_error((), "faults are not a list; put a line of --- between them")
        if isinstance(content, dict) and inject_at is not None and len(fault_documents) == 1:
            content = {"inject_at": inject_at} | content
        faults.append(_validate_document(schema.Fault, document, content))
        try:
            validation.validate_fault(faults[-1], graph)
        except validation.GraphValidationError as error:
            raise document.make_error(error.location, str(error)) from None
    if inject_at is not None:
        faults = shift_faults(faults, inject_at)
    for document, fault in zip(fault_documents, faults, strict=True):
        if not 0 < fault.inject_at < stop:
            verb = "comes at" if inject_at is None else "is moved to"
            reason = f"the fault {verb} {fault.inject_at}, not after 0 and before --stop {stop}"
            raise document.make_error(("inject_at",), reason)
    return faults


def shift_faults(faults: Sequence[schema.Fault], first_time: int) -> list[schema.Fault]:
    """Return `faults` shifted equally in time so that the earliest is at `first_time`."""
    shift = first_time - min((fault.inject_at for fault in faults), default=0)
    return [fault.model_copy(update={"inject_at": fault.inject_at + shift}) for fault in faults]


def dump_yaml(model: schema.StrictModel) -> str:
    content = model.model_dump(mode="json", exclude_defaults=True)
    return yaml.dump(
        content, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=100
    )


def _validate_document[M: schema.StrictModel](
    model: type[M], document: yaml_documents.Document, content: Any
) -> M:
    try:
        return model.model_validate(content)
    except pydantic.ValidationError as error:
        # A misspelled key also causes a "missing" error. Report the unknown key first.
        first_error = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        location, kind = first_error["loc"], first_error["type"]
        reason = _ERROR_MESSAGES.get(kind) or first_error["msg"].removeprefix("Value error, ")
        if kind == "extra_forbidden":
            keys = _list_valid_keys(model, location[:-1])
            key_list = f"; the keys here are {', '.join(keys)}"
            reason = (
                f"unknown key{validation.suggest_spelling(str(location[-1]), keys) or key_list}"
            )
        elif kind == "missing" and isinstance(location[-1], int):
            location, reason = location[:-1], _ERROR_MESSAGES["too_long"]
        elif isinstance(first_error["input"], str) and kind != "value_error":
            reason = f"{reason.replace('Input should', 'must')}, not {first_error['input'][:60]!r}"
        raise document.make_error(location, reason) from None


def _list_valid_keys(model: Any, location: schema.Location) -> list[str]:
    for component in location:
        if isinstance(component, str):
            field = model.model_fields[component].annotation
            model = next(iter(get_args(field)), field)  # of `X | None` and `tuple[X, ...]`, X
    return list(model.model_fields)
