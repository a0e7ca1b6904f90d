from poolwright.testing.conformance import PoolConformance
from poolwright_azure.aks._simulator import AksSimulator
from tests.aks.support import manifests


class TestAks(PoolConformance):
    simulator_class = AksSimulator

    def documents(self, name, replicas, edited):
        return manifests({"nodeLabels": {"tier": "gold"}} if edited else {}, name, replicas=replicas)

    def disown(self, rig, pool):
        rig.simulator.cluster_of(pool).pools[pool.block.name].edit(tags={})
