import pytest

from poolwright.testing.conformance import MachineConformance
from poolwright_aws._simulator import AwsSimulator
from tests.aws.support import SUBNET, OneClientRig, by_filter, tags

BLOCK = {
    "instanceType": "m5.large",
    "subnet": {"id": SUBNET},
    "securityGroups": [by_filter("tag:Name", "workers")],
    "resourceTags": tags(team="platform"),
}


class TestAws(MachineConformance):
    simulator_class = AwsSimulator
    platform_type = "AWS"
    block = BLOCK
    edited_block = BLOCK | {"instanceType": "m5.xlarge"}

    @pytest.fixture
    def rig(self):
        with OneClientRig(AwsSimulator) as rig:
            yield rig
