"""Options shared by the commands that read a live cluster."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cclh.utils.text import sanitize_text
from cclh.utils.time_parsing import TIME_HELP

if TYPE_CHECKING:
    from cclh.collectors.live.options import ConnectionOptions

type OptionsFactory = Callable[[], ConnectionOptions]

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="Namespace to read from the cluster. Separate several with commas. "
        "Default: that of the current context.",
    ),
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Print one line for each namespace.")
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Kubeconfig file. Default: $KUBECONFIG, or ~/.kube/config."),
]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="Kubeconfig context. Default: the current one.")
]
Onset = Annotated[
    str | None, typer.Option(metavar="TIME", help=f"Start of the incident: {TIME_HELP}.")
]
End = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="End of the time window, in the same formats as --onset."),
]
Selector = Annotated[
    str | None,
    typer.Option(
        "--selector", "-l", metavar="LABELS", help="Label selector for pods, as in kubectl."
    ),
]


def _declare_url_option(backend: str, help_suffix: str = "") -> object:
    default = f"the operator's, or discovered in the cluster{help_suffix}"
    option = typer.Option(
        envvar=f"CCLH_{backend.upper()}", metavar="URL", help=f"{backend} URL. Default: {default}."
    )
    return Annotated[str | None, option]


# By field of `ConnectionOptions`.
_CONNECTION_OPTIONS: dict[str, object] = {
    "config": Annotated[
        Path | None,
        typer.Option(
            envvar="CCLH_CONFIG", metavar="FILE", help="YAML settings file for the backends."
        ),
    ],
    "prometheus": _declare_url_option("Prometheus"),
    "jaeger": _declare_url_option("Jaeger"),
    "tempo": _declare_url_option("Tempo"),
    "loki": _declare_url_option("Loki", "; without Loki, pod logs are read"),
    "kubeconfig": Kubeconfig,
    "context": Context,
}


def add_connection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the last parameter of `command`, `create_options`, with the connection options.

    `command` receives a factory, because `ConnectionOptions` imports the Kubernetes client.
    """

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in _CONNECTION_OPTIONS}

        def create_options() -> ConnectionOptions:
            from cclh.collectors.live.options import ConnectionOptions

            return ConnectionOptions(**values)

        command(**arguments, create_options=create_options)

    *parameters, _ = inspect.signature(command).parameters.values()
    parameters += (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _CONNECTION_OPTIONS.items()
    )
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    return run_command


def print_note(message: str) -> None:
    print(sanitize_text(message), file=sys.stderr)


def print_warning(message: str) -> None:
    print_note(f"warning: {message}")
