"""The provider that the settings name."""

import os

from moorage_server.providers.base import Provider
from moorage_server.providers.local import LocalProvider
from moorage_server.providers.settings import ProviderSettings


def choose_provider(settings: ProviderSettings, installation: str) -> Provider:
    if settings.provider == "kubernetes":
        # Here, since its imports are slow.
        from moorage_server.providers.kubernetes.provider import KubernetesProvider

        return KubernetesProvider(settings, installation)
    hidden = [*settings.hidden_paths, *_own_directories(settings)]
    return LocalProvider(settings.model_copy(update={"hidden_paths": hidden}), installation)


def _own_directories(settings: ProviderSettings) -> list[str]:
    """Where a server keeps every tenant's data. It may well be under /usr, as in /usr/local/var."""
    places = {
        name: str(place) for name, place in settings.model_dump(include={"home", "store", "database"}).items()
    }
    directories = [places["home"]] if "home" in places else []
    if places.get("store", "").startswith("file://"):
        directories.append(places["store"].removeprefix("file://"))
    if places.get("database", "").startswith("sqlite:///"):
        directories.append(os.path.dirname(places["database"].removeprefix("sqlite:///")))
    return [os.path.abspath(directory) for directory in directories]
