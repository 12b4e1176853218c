"""`cclh operator`: the entry point of the Helm chart's Deployment."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from cclh.utils.torch_startup import limit_inference_threads


def start_operator(
    config_path: Annotated[
        Path,
        typer.Option("--config", metavar="FILE", help="JSON settings file, rendered by the chart."),
    ],
) -> None:
    """Run the Kubernetes operator. Install it with the Helm chart."""
    # PID 1 ignores SIGTERM unless it has a handler, and kopf installs its own only later.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from cclh.operator.runtime.memory import limit_allocator_arenas

    limit_allocator_arenas()
    limit_inference_threads()

    from cclh.operator.config import load_config

    settings = load_config(config_path)

    from cclh.operator.main import run_operator

    run_operator(settings)
