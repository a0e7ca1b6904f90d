import pytest

from poolwright.testing.conformance import Rig
from poolwright_agent._simulator import AgentSimulator


@pytest.fixture
def rig():
    with Rig(AgentSimulator) as rig:
        yield rig


@pytest.fixture
def bare(rig):
    """A hub with only the hosts that the test adds."""
    rig.simulator.spare_hosts = 0
    return rig
