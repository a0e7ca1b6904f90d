from poolwright.testing.conformance import PoolConformance
from poolwright_tanzu._simulator import SupervisorSimulator
from tests.tanzu.manifests import cluster, entry, volume


class TestTanzu(PoolConformance):
    simulator_class = SupervisorSimulator

    def documents(self, name, replicas, edited):
        vm_class = "guaranteed-large" if edited else "best-effort-small"
        return [cluster(entry(name, replicas=replicas, vmClass=vm_class, volumes=[volume()]))]

    def disown(self, rig, pool):
        del rig.simulator.cluster(pool)["metadata"]["annotations"]
