import pytest

from poolwright.testing.conformance import Rig
from poolwright_kubevirt._simulator import KubeVirtSimulator


@pytest.fixture
def rig():
    with Rig(KubeVirtSimulator) as rig:
        rig.sandboxed = False
        yield rig
