"""Parses and formats Kubernetes quantities, for code that may not import the Kubernetes client."""

import math
from functools import lru_cache

_BINARY_SCALES = {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL_SCALES = {prefix: 1000.0**power for power, prefix in enumerate("num kMGTPE", -3)}
_SCALES = _BINARY_SCALES | _DECIMAL_SCALES


@lru_cache(maxsize=4096)
def parse_quantity(quantity: str | float | None) -> float:
    """Return the value of a quantity such as `500m` or `2Gi`, or 0 if it is absent or invalid."""
    text = str(quantity).strip()
    suffix = next((suffix for suffix in (text[-2:], text[-1:]) if suffix in _SCALES), "")
    try:
        value = float(text.removesuffix(suffix)) * _SCALES.get(suffix, 1.0)
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0


def format_quantity(value: float, resource: str) -> str:
    """Format `value` in the usual unit of `resource`: `250m` of cpu, `1.5Gi` of memory."""
    if resource.endswith("cpu") and 0 < value < 1:
        return f"{value * 1000:.0f}m"
    if resource.endswith(("memory", "storage")) or "hugepages-" in resource:
        for suffix, scale in reversed(_BINARY_SCALES.items()):
            if value >= scale:
                return f"{round(value / scale, 2):g}{suffix}"
    return f"{round(value, 3):g}"
