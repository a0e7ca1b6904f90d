from typing import ClassVar

import poolwright_acme
from poolwright_acme.simulator import Acme

from poolwright.testing import conformance


class TestAcme(conformance.MachineConformance):
    simulator_class = Acme
    plugins = (poolwright_acme,)
    platform_type = "Acme"
    block: ClassVar = {"flavor": "small"}
    edited_block: ClassVar = {"flavor": "large"}
