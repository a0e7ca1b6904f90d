import pytest

from poolwright.testing.conformance import Rig
from poolwright_azure._simulator import AzureSimulator


@pytest.fixture
def rig():
    with Rig(AzureSimulator) as rig:
        yield rig
