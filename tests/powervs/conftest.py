import pytest

from poolwright.testing.conformance import Rig
from poolwright_powervs._simulator import PowerVSSimulator


@pytest.fixture
def rig():
    with Rig(PowerVSSimulator) as rig:
        yield rig
