"""Finds the pod or workload of a log file from its path, since `kubectl logs` prints neither."""

import re
from collections.abc import Iterator, Mapping

from cclh.collectors.inventory.name_index import Inventory
from cclh.importing.exported_data import ContainerLog, ExportedData, Origin
from cclh.importing.instances import POD_SUFFIX

_NAME_SEPARATOR = re.compile(r"[^a-z0-9]+")
_GENERIC_AFFIXES = re.compile(r"^logs?(?:[_-]|$)|(?:[_-](?:logs?|prev|previous|stdout|stderr))+$")
_DOCKER_FILE_NAME = re.compile(r"([\da-f]{64})-json\.log")
_MAX_NAME_WORDS = 20  # a guess


def name_logs(data: ExportedData, inventory: Inventory) -> Iterator[ContainerLog]:
    """Yield the logs of `data`, with an origin for those whose path names one."""
    names_by_words = {
        _split_words(name.rpartition("/")[2]): name
        # Reversed, so that the namespace without a prefix wins.
        for names in (inventory.pods_by_service, inventory.pods_by_owner, inventory.pods)
        for name in reversed(names)
    }
    for log in data.logs:
        if log.origin:
            yield log
        elif docker_name := _DOCKER_FILE_NAME.match(log.path.name):
            origin, container = data.containers.get(docker_name[1], (None, ""))
            yield log._replace(origin=origin, container=container)
        else:
            yield _name_log(log, names_by_words, inventory)


def _name_log(
    log: ContainerLog, names_by_words: Mapping[tuple[str, ...], str], inventory: Inventory
) -> ContainerLog:
    file_words = _split_words(log.path.name)[:_MAX_NAME_WORDS]
    longest_first = (
        file_words[start : start + length]
        for length in range(len(file_words), 0, -1)
        for start in range(len(file_words) - length + 1)
    )
    name = next(filter(None, map(names_by_words.get, longest_first)), "")
    # The files in a pod's directory are named after containers, which may equal a workload's name.
    directory_name = names_by_words.get(_split_words(log.path.absolute().parent.name), "")
    if name not in inventory.pods and directory_name in inventory.pods:
        name = directory_name
    namespace, short_name = inventory.get_namespace(name), name.rpartition("/")[2]
    if name in inventory.pods:
        other_words = "-".join(file_words).replace("-".join(_split_words(short_name)), "", 1)
        containers = (
            container
            for container in inventory.pods[name].containers
            if f"-{container}-" in f"-{other_words}-"
        )
        container = max(containers, key=len, default="")
        return log._replace(origin=Origin(namespace, short_name), container=container)
    stem = _GENERIC_AFFIXES.sub("", log.path.name.partition(".")[0]).strip("-")
    # Text without timestamps may be any document, so it creates no instance.
    is_timed = bool(log.lines["ns"].count())
    if is_timed and POD_SUFFIX.search(stem) and not (name and stem[-1].isdigit()):
        return log._replace(origin=Origin(pod=stem))
    if name:
        return log._replace(origin=Origin(namespace, service=short_name))
    return log._replace(origin=Origin(service=stem)) if is_timed and stem else log


def _split_words(name: str) -> tuple[str, ...]:
    return tuple(_NAME_SEPARATOR.split(name.lower()))
