"""The settings from which the server builds its own URLs."""

from cclh.utils.schema import SettingsModel


class ServiceSettings(SettingsModel):
    """The Kubernetes Service that exposes the server. `external_url` is its base URL for users."""

    namespace: str
    name: str
    external_url: str = ""
