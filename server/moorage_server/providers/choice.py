"""The provider that the settings name."""

from moorage_server.providers.base import Provider
from moorage_server.providers.local import LocalProvider
from moorage_server.providers.settings import ProviderSettings


def choose_provider(settings: ProviderSettings, installation: str) -> Provider:
    return LocalProvider(settings, installation)
