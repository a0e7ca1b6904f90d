from poolwright.testing.conformance import MachineConformance, node_pool
from poolwright_azure._simulator import AzureSimulator
from tests.azure.support import BLOCK, SETTINGS, cluster


class TestAzure(MachineConformance):
    simulator_class = AzureSimulator
    platform_type = "Azure"
    cluster_settings = SETTINGS

    def documents(self, name, replicas, edited):
        block = BLOCK | ({"vmSize": "Standard_D8s_v5"} if edited else {})
        return [*cluster(), node_pool("Azure", block, name, replicas=replicas)]
