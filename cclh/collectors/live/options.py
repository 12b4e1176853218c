"""The options with which a user selects a cluster and its backends."""

import os
from dataclasses import dataclass
from pathlib import Path

import pydantic

from cclh import errors
from cclh.clients.kubernetes.kubeconfig import ClusterCredentials, load_credentials
from cclh.collectors.core.settings import CollectorSettings, load_settings

BACKEND_NAMES = ("prometheus", "jaeger", "tempo", "loki")


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    """The values of the command-line options of the same names. `config` is a settings file."""

    kubeconfig: Path | None = None
    context: str | None = None
    config: Path | None = None
    prometheus: str | None = None
    jaeger: str | None = None
    tempo: str | None = None
    loki: str | None = None

    def load_credentials(self) -> ClusterCredentials | None:
        """Return the cluster credentials, or None if there are none and no option selects any.

        Prometheus alone is enough for a diagnosis, so a missing default kubeconfig is not an error.
        """
        try:
            return load_credentials(self.kubeconfig, self.context)
        except errors.BackendError:
            if self.kubeconfig or self.context is not None:
                raise
            return None

    def describe_origin(self, name: str) -> str:
        """Return which option sets the URL of the backend `name`."""
        variable = f"CCLH_{name.upper()}"
        if not (url := getattr(self, name)):
            return str(self.config)
        return f"${variable}" if os.environ.get(variable) == url else f"--{name}"

    def resolve_namespace(self, namespace: str | None) -> str:
        """Return `namespace`, or if it is None, the namespace of the kubeconfig context."""
        if namespace is not None:
            return namespace
        try:
            namespace = load_credentials(self.kubeconfig, self.context).namespace
        except errors.BackendError as error:
            raise errors.InputError(f"no namespace was given, and {error}") from error
        if namespace is None:
            raise errors.InputError("no namespace was given, and there is no current context")
        return namespace

    def load_settings(self) -> CollectorSettings:
        """Return the settings in `config`, with the URLs of the other options applied."""
        settings = load_settings(self.config) if self.config else CollectorSettings()
        values = settings.model_dump(exclude_unset=True)
        for name in BACKEND_NAMES:
            values.setdefault(name, {})
        if self.jaeger or self.tempo:
            values["jaeger"]["url"] = values["tempo"]["url"] = ""
        for name in BACKEND_NAMES:
            if url := getattr(self, name):
                values[name]["url"] = url
        try:
            return CollectorSettings.model_validate(values)
        except pydantic.ValidationError as error:
            raise errors.InputError(errors.format_validation_error(error)) from error
