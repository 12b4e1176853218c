"""Tails the container log files of the lab's nodes, and labels lines as Promtail does."""

import os
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from lab.loki.store import SECOND, LogStore


class LogShipper:
    """Copies the CRI log files under `state_directory` to `store`."""

    def __init__(self, state_directory: Path, store: LogStore) -> None:
        self._state_directory, self._store = state_directory, store
        # Files stay open, so that the last lines of a deleted pod are still read.
        self._files: dict[Path, BinaryIO] = {}
        self._partial_lines: dict[Path, str] = {}

    def ship_new_lines(self) -> None:
        """Add the complete lines written since the last call to the store."""
        for path in self._state_directory.glob("node*/log/pods/*/*/*.log"):
            if path not in self._files:
                self._files[path] = path.open("rb")
        for path, file in list(self._files.items()):
            if (path.parents[4] / "lost").exists():  # an unreachable node ships no logs
                continue
            is_replaced_or_deleted = not path.exists() or not os.path.samestat(
                path.stat(), os.fstat(file.fileno())
            )
            while (record := file.readline()).endswith(b"\n"):
                self._add_record(path, record[:-1].decode(errors="replace"))
            file.seek(-len(record), os.SEEK_CUR)
            if is_replaced_or_deleted:
                self._files.pop(path).close()

    def _add_record(self, path: Path, record: str) -> None:
        timestamp, _, tag, text = record.split(" ", 3)
        line = self._partial_lines.pop(path, "") + text
        if tag == "P":  # the runtime splits long lines
            self._partial_lines[path] = line
            return
        fraction = timestamp[20:].partition("+")[0].partition("-")[0].rstrip("Z")
        seconds = int(datetime.fromisoformat(timestamp).timestamp())
        namespace, pod, _ = path.parents[1].name.split("_")
        labels = {
            "namespace": namespace,
            "pod": pod,
            "container": path.parent.name,
            "node_name": path.parents[4].name,
        }
        self._store.add_entry(labels, seconds * SECOND + int(fraction.ljust(9, "0")), line)
