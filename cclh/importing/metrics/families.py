"""Infers the family of a metric that the catalog does not have, from its name or its labels."""

import functools
import re

from cclh.api.enums import MetricFamily
from cclh.collectors.core.prometheus_matrix import Labels

# These describe configuration or inventory, or repeat a part of the memory usage. They change at
# a deployment or with the page cache, which is no symptom.
_IGNORED_WORDS = re.compile(
    r"^kube |\b(?:spec|info|created|limit|quota|capacity|uptime|start time|last seen|ulimits)\b"
    r"|\b(?:cpu|memory) requests?$|\bcfs periods\b"
    r"|\bmemory (?:cache|fail\w+|mapped|max|swap|kernel|total \w+ file|page|major)\b"
)
# The first match wins, so `cpu seconds` is no latency and `network errors` no failed request.
_FAMILY_PATTERNS = {
    # For these, a higher value is better, or the cause is often another pod.
    MetricFamily.OTHER: r"pressure|available|free|idle|success\w*|gc|sockets?",
    MetricFamily.LIFECYCLE: r"restarts?|oom\w*",
    MetricFamily.CPU: r"cpu\w*|throttl\w+",
    MetricFamily.MEMORY: r"mem|memory|rss|heap|working set",
    MetricFamily.DISK: r"disk\w*|fs|blkio|filesystem|iops",
    MetricFamily.NETWORK: r"net|network|netstat|tcp|packets|rx|tx",
    MetricFamily.ERRORS: r"err|errors?|fail\w*|5xx|exceptions?",
    MetricFamily.LATENCY: r"lat\d*|latenc\w+|duration|response time|p[5-9]\d+|requests? seconds",
    MetricFamily.TRAFFIC: r"workload|load|requests?|req|qps|rps|traffic|throughput|calls",
}
_SIZE_WORDS = re.compile(r"\b(?:bytes|size|active|flight)\b")
_FAMILY_BY_LABEL = {
    "le": MetricFamily.LATENCY,
    "quantile": MetricFamily.LATENCY,
    "cpu": MetricFamily.CPU,
    "interface": MetricFamily.NETWORK,
    "device": MetricFamily.DISK,
    "code": MetricFamily.TRAFFIC,
    "response_code": MetricFamily.TRAFFIC,
    "status_code": MetricFamily.TRAFFIC,
}


@functools.lru_cache(maxsize=4096)
def is_ignored_metric(name: str) -> bool:
    return bool(_IGNORED_WORDS.search(_split_words(name)))


def infer_family(name: str, labels: Labels) -> MetricFamily | None:
    """Return the family that `name` indicates, or else that `labels` do, or None."""
    by_labels = (family for label, family in _FAMILY_BY_LABEL.items() if label in labels)
    return _match_name(name) or next(by_labels, None)


@functools.lru_cache(maxsize=4096)
def _match_name(name: str) -> MetricFamily | None:
    words = _split_words(name)
    for family, pattern in _FAMILY_PATTERNS.items():
        if re.search(rf"\b(?:{pattern})\b", words):
            is_size = family is MetricFamily.TRAFFIC and _SIZE_WORDS.search(words)
            return MetricFamily.OTHER if is_size else family
    return None


def _split_words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip()
