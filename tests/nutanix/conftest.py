import pytest

from poolwright.testing.conformance import Rig
from poolwright_nutanix._simulator import NutanixSimulator


@pytest.fixture
def rig():
    with Rig(NutanixSimulator) as rig:
        yield rig
