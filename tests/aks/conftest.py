import pytest

from poolwright.testing.conformance import Rig
from poolwright_azure.aks._simulator import AksSimulator


@pytest.fixture
def rig():
    with Rig(AksSimulator) as rig:
        yield rig
