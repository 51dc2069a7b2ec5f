"""Settings of the providers, and the templates that the operator names."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

from moorage_server.errors import NotFound

DEFAULT_TEMPLATE = "default"


def _absolute(path: str | None) -> str | None:
    if path is not None and not path.startswith("/"):
        raise ValueError(f"{path!r} must be an absolute path")
    return path


class Template(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    root: str | None = Field(
        default=None,
        description="A root filesystem or an unpacked OCI bundle. Without it, the host's /usr.",
    )
    env: dict[str, str] = Field(default_factory=dict, description="Variables that every command gets.")
    cpu: float | None = Field(default=None, gt=0, description="CPUs of a sandbox that names no size.")
    memory_mb: int | None = Field(default=None, gt=0, description="Memory of a sandbox that names no size.")
    disk_mb: int | None = Field(default=None, gt=0, description="Disk of a sandbox that names no size.")

    _check_root = field_validator("root")(_absolute)


class ProviderSettings(BaseModel):
    templates: dict[str, Template] = Field(
        default_factory=dict,
        description="Templates by name. Unless it is named here, `default` is the host's /usr, read-only.",
    )
    require_limits: bool = Field(
        default=False, description="Refuse to start sandboxes whose limits the host cannot all enforce."
    )
    scratch_directory: str | None = Field(
        default=None,
        description="Keep sandboxes' volumes on disk, under this directory. Without it they are in "
        "memory, and may fill three quarters of each sandbox's memory.",
    )
    runtime_directory: str = Field(
        default="/tmp",
        description="Where the launcher makes its private directory of sockets. The same for all replicas.",
    )
    cgroup_parent: str | None = Field(
        default=None,
        description="The delegated cgroup to make sandboxes' cgroups in, as /proc/self/cgroup would name "
        "it. Without it, the nearest one that will do.",
    )
    hidden_paths: list[str] = Field(
        default_factory=list, description="Directories under the host's /usr that sandboxes must not see."
    )
    max_watched_directories: int | None = Field(
        default=None,
        ge=0,
        description="The most inotify watches that one tree of a sandbox takes from the user's quota. "
        "Directories beyond it are scanned after every command.",
    )
    bubblewrap: str = Field(default="bwrap", description="The bubblewrap program: a name on PATH, or a path.")

    _check_paths = field_validator("scratch_directory", "runtime_directory", "cgroup_parent")(_absolute)

    def template(self, name: str) -> Template:
        known = {DEFAULT_TEMPLATE: Template(), **self.templates}
        if name not in known:
            raise NotFound(
                "TEMPLATE_NOT_FOUND", f"There is no template {name!r}. There are: {', '.join(sorted(known))}."
            )
        return known[name]
