import pytest

from poolwright.testing.conformance import Rig
from poolwright_tanzu._simulator import SupervisorSimulator


@pytest.fixture
def rig():
    with Rig(SupervisorSimulator) as rig:
        yield rig
