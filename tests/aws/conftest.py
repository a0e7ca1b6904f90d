import gc

import pytest

from poolwright_aws._simulator import AwsSimulator
from tests.aws.support import OneClientRig


@pytest.fixture(scope="package", autouse=True)
def frozen_heap():
    """moto and botocore hold millions of objects for good, and every full collection would walk them."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def rig():
    with OneClientRig(AwsSimulator) as rig:
        yield rig
