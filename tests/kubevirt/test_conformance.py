from typing import ClassVar

from poolwright.testing.conformance import MachineConformance
from poolwright_kubevirt._simulator import KubeVirtSimulator


def cached(size):
    return {"rootVolume": {"persistent": {"size": size}, "cacheStrategy": {"type": "PVC"}}}


class TestKubeVirt(MachineConformance):
    """The edit needs a new cache as well, so each test takes both shared objects through their lives."""

    simulator_class = KubeVirtSimulator
    platform_type = "KubeVirt"
    cluster_settings: ClassVar = {"credentials": {"infraNamespace": KubeVirtSimulator.NAMESPACE}}
    block: ClassVar = cached("32Gi")
    edited_block: ClassVar = cached("64Gi")
