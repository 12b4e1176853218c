"""A real Prometheus or VictoriaMetrics on loopback, backfilled by remote write."""

import itertools
import math
import os
import shutil
import socket
import struct
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import numpy.typing as npt
import requests

Series = tuple[Mapping[str, str], npt.ArrayLike]  # labels, and rows of (seconds, value)
# A series with this label is a native histogram. Its values are counts of observations, which all
# equal the label's value.
OBSERVATION_LABEL = "observation"

# A protobuf Sample with its field header. A timestamp in milliseconds is a six-byte varint.
_SAMPLE = np.dtype([("head", "u1", 3), ("value", "<f8"), ("tag", "u1"), ("time", "u1", 6)])


def find_program(program: str) -> str | None:
    """Return the path of `program` in the lab's tools directory or on PATH, or None."""
    tools = Path(os.environ.get("TOOLS", "~/.cache/rcalab/tools")).expanduser()
    return shutil.which(program, path=f"{tools / 'bin'}:{os.environ['PATH']}")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_metric_store(
    program: str, directory: Path, series: Iterable[Series], *flags: str
) -> Iterator[str]:
    """Start `program`, write `series` (spanning at most an hour) to it, and yield its URL."""
    address = f"127.0.0.1:{find_free_port()}"
    (directory / "empty.yml").write_text("")
    flags += {
        "prometheus": (
            f"--web.listen-address={address}",
            f"--storage.tsdb.path={directory}/data",
            f"--config.file={directory}/empty.yml",
            "--web.enable-remote-write-receiver",
        ),
        "victoria-metrics": (f"-httpListenAddr={address}", f"-storageDataPath={directory}/data"),
    }[program]
    url = f"http://{address}"
    with subprocess.Popen(
        [find_program(program) or program, *flags], stderr=subprocess.DEVNULL
    ) as process:
        try:
            _wait_until(lambda: requests.get(f"{url}/api/v1/query?query=1", timeout=5).ok)
            count, remaining = 0, iter(series)
            while batch := list(itertools.islice(remaining, 2000)):
                body = _encode_snappy(
                    b"".join(_encode_field(1, _encode_time_series(*entry)) for entry in batch)
                )
                requests.post(f"{url}/api/v1/write", body, timeout=60).raise_for_status()
                count += len(batch)
            if program == "victoria-metrics":
                _wait_until(lambda: _is_searchable(url, count))
                url += "/prometheus"
            yield url
        finally:
            process.kill()


def _is_searchable(url: str, count: int) -> bool:
    requests.get(f"{url}/internal/force_flush", timeout=30)
    export = requests.get(f"{url}/api/v1/export", {"match[]": '{__name__!=""}'}, timeout=30)
    return len(export.text.splitlines()) >= count


def _wait_until(predicate: Callable[[], bool]) -> None:
    for _ in range(600):
        try:
            if predicate():
                return
        except requests.ConnectionError:
            pass
        time.sleep(0.1)
    raise TimeoutError


def _encode_time_series(labels: Mapping[str, str], rows: npt.ArrayLike) -> bytes:
    seconds, values = np.reshape(rows, (-1, 2)).T
    pairs = (
        _encode_field(1, name.encode()) + _encode_field(2, value.encode())
        for name, value in sorted(labels.items())
    )
    encoded_labels = b"".join(_encode_field(1, pair) for pair in pairs)
    if observation := labels.get(OBSERVATION_LABEL):
        return encoded_labels + b"".join(
            _encode_field(4, _encode_histogram(timestamp, int(count), float(observation)))
            for timestamp, count in zip(seconds, values, strict=True)
        )
    samples = np.empty(len(values), _SAMPLE)
    samples["head"], samples["value"], samples["tag"] = (0x12, 16, 0x09), values, 0x10
    septets = (seconds * 1000).astype(np.int64)[:, None] >> np.arange(0, 42, 7) & 127
    samples["time"] = septets | [128, 128, 128, 128, 128, 0]
    return encoded_labels + samples.tobytes()


def _encode_histogram(seconds: float, count: int, observation: float) -> bytes:
    """Return a protobuf Histogram with one bucket, of 256 for each power of two."""

    def encode_unsigned(field: int, value: int) -> bytes:
        return bytes([field << 3]) + _encode_varint(value)

    def encode_signed(field: int, value: int) -> bytes:
        return encode_unsigned(field, value << 1 ^ value >> 63)

    schema = 8
    bucket_index = math.ceil(math.log2(observation) * 2**schema)
    return b"".join(
        [
            encode_unsigned(1, count),
            b"\x19" + struct.pack("<d", count * observation),
            encode_signed(4, schema),
            encode_unsigned(6, 0),
            _encode_field(11, encode_signed(1, bucket_index) + encode_unsigned(2, 1)),
            encode_signed(12, count),
            encode_unsigned(15, int(seconds * 1000)),
        ]
    )


def _encode_varint(number: int) -> bytes:
    low, high = number & 127, number >> 7
    return bytes([low | 128]) + _encode_varint(high) if high else bytes([low])


def _encode_field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _encode_varint(len(content)) + content


def _encode_snappy(content: bytes) -> bytes:
    """Encode `content` as a single Snappy literal, without compression."""
    return _encode_varint(len(content)) + b"\xfc" + struct.pack("<I", len(content) - 1) + content
