from poolwright.testing.conformance import MachineConformance
from poolwright_powervs._simulator import PowerVSSimulator
from tests.powervs.support import IMPORTED


class TestPowerVS(MachineConformance):
    """The edit changes the storage tier, so every rollout imports one image and removes another."""

    simulator_class = PowerVSSimulator
    platform_type = "PowerVS"
    block = IMPORTED
    edited_block = IMPORTED | {"storageType": "tier3"}
