"""Writes kubeconfig files for test servers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def write_kubeconfig(
    path: Path,
    cluster: Mapping[str, str],
    user: Mapping[str, Any] = {},
    *,
    name: str = "test",
    **context: str,
) -> Path:
    """Write a kubeconfig whose only context, cluster and user are called `name`. Return `path`."""
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }
    path.write_text(json.dumps(config))
    return path
