"""The parts of a TanzuKubernetesCluster that describe its workers, in v1alpha1 to v1alpha3."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from poolwright.plugin import (
    Bytes,
    Duration,
    Labels,
    Metadata,
    ObjectName,
    PlatformSpec,
    Pool,
    Replicas,
    Settings,
    Spec,
    Taint,
    matching,
)
from poolwright_tanzu._releases import matches, release_name

OS_IMAGE = "run.tanzu.vmware.com/resolve-os-image"

MountPath = Annotated[str, matching(r"/.*", "is not an absolute path; start it with /")]
Timestamp = Annotated[
    str,
    matching(
        r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)",
        "is not a time; write one such as 2025-01-31T12:00:00Z",
    ),
]


def repeats(path: str, field: str, values: Iterable[str]) -> Iterator[tuple[str, str]]:
    first: dict[str, int] = {}
    for index, value in enumerate(values):
        if value and first.setdefault(value, index) != index:
            yield f"{path}.{index}.{field}", f"is also the {field} of entry {first[value]}; change one"


class Capacity(Spec):
    storage: Bytes


class Volume(Spec):
    name: ObjectName
    mount_path: MountPath
    capacity: Capacity
    storage_class: str = ""


class TimedTaint(Taint):
    time_added: Timestamp | None = None


class ReleaseReference(Spec):
    name: ObjectName
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    field_path: str = ""


class Release(Spec):
    reference: ReleaseReference | None = None


class Nodes(Spec):
    """What all versions spell alike."""

    storage_class: ObjectName
    volumes: tuple[Volume, ...] = ()

    def rules(self) -> Iterator[tuple[str, str]]:
        yield from repeats("volumes", "name", (volume.name for volume in self.volumes))
        yield from repeats("volumes", "mountPath", (volume.mount_path for volume in self.volumes))


class Workers(Nodes):
    """The one pool of v1alpha1."""

    count: Replicas
    vm_class: ObjectName = Field(alias="class")


class TanzuPool(Nodes, PlatformSpec):
    """An entry of `spec.topology.nodePools`."""

    name: ObjectName
    replicas: Replicas | None = None
    vm_class: ObjectName
    failure_domain: str = ""
    labels: Labels = Field(default_factory=dict)
    taints: tuple[TimedTaint, ...] = ()
    tkr: Release = Release()
    node_drain_timeout: Duration | None = None

    @property
    def release(self) -> str:
        return self.tkr.reference.name if self.tkr.reference else ""

    def rules(self) -> Iterator[tuple[str, str]]:
        yield from super().rules()
        for field, _ in repeats("taints", "key", (f"{taint.key}:{taint.effect}" for taint in self.taints)):
            yield field, "is also the key of an earlier taint with this effect; remove one"

    def warnings(self, pool: Pool) -> Iterator[str]:
        inherited = pool.cluster and pool.cluster.version
        if self.release and inherited and not matches(self.release, inherited):
            yield f"tkr names {self.release}, but the control plane is on {inherited}; the two should match"

    def revision_fields(self, pool: Pool) -> dict[str, Any]:
        # The Supervisor rolls the nodes, and a pool is compared with its live entry, not with a digest.
        return {}


class NamedRelease(Settings):
    name: str = ""


class ControlPlaneRelease(Settings):
    reference: NamedRelease = NamedRelease()


class ControlPlane(Settings):
    tkr: ControlPlaneRelease = ControlPlaneRelease()


class Distribution(Spec):
    version: str = ""
    full_version: str = ""

    def rules(self) -> Iterator[tuple[str, str]]:
        if self.version and self.full_version and not matches(self.full_version, self.version):
            yield "version", f"is no prefix of the fullVersion {self.full_version}; correct or remove one"


class Topology(Spec):
    control_plane: ControlPlane = ControlPlane()
    node_pools: tuple[TanzuPool, ...] = ()
    workers: Workers | None = None


class ClusterSpec(Settings):
    topology: Topology
    distribution: Distribution = Distribution()

    @property
    def release(self) -> str:
        """The release, or the prefix of one, that a pool without `tkr` inherits."""
        named = self.topology.control_plane.tkr.reference.name
        return release_name(named or self.distribution.full_version or self.distribution.version)


class TanzuKubernetesCluster(Settings):
    api_version: Literal[
        "run.tanzu.vmware.com/v1alpha1", "run.tanzu.vmware.com/v1alpha2", "run.tanzu.vmware.com/v1alpha3"
    ]
    kind: Literal["TanzuKubernetesCluster"]
    metadata: Metadata
    spec: ClusterSpec
