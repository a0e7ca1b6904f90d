import pytest

from poolwright.testing.conformance import Rig
from poolwright_aws._simulator import AwsSimulator


@pytest.fixture
def rig():
    with Rig(AwsSimulator) as rig:
        yield rig
