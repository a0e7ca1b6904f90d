"""A pool, as any kind of manifest describes it, and the part of it that a platform owns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from poolwright.plugin._documents import Document, Documents
from poolwright.plugin._errors import Problem
from poolwright.plugin._marks import revision_of
from poolwright.plugin._names import Owner
from poolwright.plugin._spec import Spec, Taint, written_fields

if TYPE_CHECKING:
    from poolwright.plugin._machines import BootImages, Launch, Lookups


@dataclass(frozen=True)
class Size:
    """What a machine needs, on any platform. Cores are as the guest counts them; sizes are in bytes."""

    cores: int
    memory: int
    root_disk: int | None = None


@dataclass(frozen=True)
class Bounds:
    min: int
    max: int


@dataclass(frozen=True)
class Rollout:
    """How a change reaches the machines. A budget is a count, or a percentage such as "25%"."""

    strategy: Literal["RollingUpdate", "OnDelete", "InPlace"] = "RollingUpdate"
    max_surge: int | str = 1
    max_unavailable: int | str = 0


@dataclass(frozen=True)
class RepairLimits:
    unhealthy_after: float = 480
    join_timeout: float = 1200
    max_unhealthy: int | str = 2


@dataclass(frozen=True)
class Cluster:
    """What a pool needs from the object that describes its cluster."""

    name: str
    namespace: str | None = None
    infra_id: str | None = None
    settings: Any = None
    """`spec.platform.<name>`, read with the plugin's `PlatformSpec.cluster_settings`."""
    status: Any = None
    """`status.platform.<name>`, read with the plugin's `PlatformSpec.cluster_status`."""
    annotations: Mapping[str, str] = field(default_factory=dict, repr=False)
    ssh_key: str | None = None
    control_plane_namespace: str | None = None
    release_image: str | None = None
    version: str | None = None
    document: Document | None = field(default=None, repr=False, compare=False)


class PlatformSpec(Spec):
    """A platform's block of a pool, with all that can be said about it without a network."""

    cluster_settings: ClassVar[type[Spec] | None] = None
    cluster_status: ClassVar[type[Spec] | None] = None
    architectures: ClassVar[tuple[str, ...]] = ("amd64",)
    scales_from_zero: ClassVar[bool] = False
    """Whether `autoScaling.min` may be 0."""
    sizing_fields: ClassVar[tuple[str, ...] | None] = None
    """The dotted fields that `spec.size` stands in for. None: the platform refuses `spec.size`."""
    root_disk_fields: ClassVar[tuple[str, ...]] = ()
    """The dotted fields that `spec.size.rootDisk` stands in for."""
    known_annotations: ClassVar[tuple[str, ...]] = ()
    """Those that change a machine. A near miss of one gets a warning."""
    user_data_limit: ClassVar[int | None] = None
    """The most bytes of user data, before encoding. The core checks it before any call."""
    unhealthy_after: ClassVar[float] = RepairLimits.unhealthy_after
    """Seconds that a Node may stay NotReady before `autoRepair` replaces its machine."""
    join_timeout: ClassVar[float] = RepairLimits.join_timeout
    """Seconds from a machine's creation within which its Node must appear."""

    def check(self, pool: "Pool") -> Iterable[Problem]:
        """Yield faults that show only beside the rest of the pool. See `Pool.problem`."""
        return ()

    def warnings(self, pool: "Pool") -> Iterable[str]:
        return ()

    def revision_fields(self, pool: "Pool") -> dict[str, Any]:
        """Return what needs a new machine when it changes, with None for a default. A stored format.

        Override it to drop fields that change in place, to give two spellings one form, and to add
        annotations that change a machine, under keys that start with "metadata.".
        """
        return written_fields(self)

    def tags(self, pool: "Pool") -> Mapping[str, str]:
        """Return the user's tags for each machine."""
        return {}

    def user_data_secret(self) -> tuple[str, str] | None:
        """Return the name and key of a Secret with the user data, if the block names one."""
        return None

    def placeholders(self, pool: "Pool", images: "BootImages") -> "Lookups":
        """Stand in for the provider's `look_up` in `translate`, with text such as "<subnet id>"."""
        from poolwright.plugin._machines import Lookups

        return Lookups()

    def requests(self, launches: Sequence["Launch"]) -> list[dict[str, Any]]:
        """Return the bodies that creating these machines sends, for `translate` to print."""
        return [launch.request for launch in launches]


@dataclass(frozen=True, kw_only=True)
class Pool:
    """A validated pool."""

    name: str
    cluster_name: str
    platform: str
    block: Any
    """The platform's own `PlatformSpec`, opaque to the core."""
    namespace: str | None = None
    cluster: Cluster | None = None
    replicas: int | None = None
    autoscaling: Bounds | None = None
    arch: str = "amd64"
    size: Size | None = None
    release_image: str | None = None
    rollout: Rollout = Rollout()
    auto_repair: bool = False
    repair_limits: RepairLimits = RepairLimits()
    paused_until: datetime | None = None
    """`datetime.max`, in UTC, for a pause with no end."""
    unreadable_pause: str | None = None
    node_labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    drain_timeout: float = 0
    volume_detach_timeout: float = 0
    annotations: Mapping[str, str] = field(default_factory=dict, repr=False)
    config: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Digests of the content of `config` and `tuningConfig`, by field."""
    user_data_secret: tuple[str, str] | None = None
    """The name and key of a Secret beside the pool that holds its user data."""
    warnings: tuple[str, ...] = ()
    missing: tuple[Problem, ...] = ()
    """Absent objects that the revision depends on. They stop `plan` and `apply`."""
    document: Document = field(repr=False, compare=False)
    block_path: str = field(repr=False, compare=False)
    """Where the block lies in the document, such as "spec.platform.example"."""
    documents: Documents = field(repr=False, compare=False)

    @cached_property
    def owner(self) -> Owner:
        infra_id = self.cluster.infra_id if self.cluster else None
        return Owner(self.cluster_name, self.name, self.namespace, infra_id)

    @cached_property
    def revision_fields(self) -> Mapping[str, Any]:
        own = self.block.revision_fields(self)
        fields = {
            path if path.startswith("metadata.") else f"{self.block_path}.{path}": value
            for path, value in own.items()
        }
        return fields | {
            "spec.arch": None if self.arch == "amd64" else self.arch,
            "spec.release.image": self.release_image,
            "spec.config": self.config.get("config") or None,
            "spec.tuningConfig": self.config.get("tuningConfig") or None,
            "spec.size.cores": self.size and self.size.cores,
            "spec.size.memory": self.size and self.size.memory,
            "spec.size.rootDisk": self.size and self.size.root_disk,
        }

    @cached_property
    def revision(self) -> str:
        return revision_of(self.revision_fields)

    def problem(self, field: str, message: str) -> Problem:
        """Describe a fault of a dotted field of the block. For other fields use `document.problem`."""
        return self.document.problem(f"{self.block_path}.{field}", message)
