from tests.azure.support import SUBSCRIPTION

INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io/v1beta1"
CLUSTER_API = "cluster.x-k8s.io/v1beta1"


def document(api_version, kind, name, spec, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def control_plane(name="demo", **spec):
    defaults = {"subscriptionID": SUBSCRIPTION, "resourceGroupName": "demo-rg", "version": "v1.32.4"}
    return document(INFRASTRUCTURE, "AzureManagedControlPlane", name, defaults | spec)


def machine_pool(name="workers", replicas=3, version="v1.31.2", template=None, **spec):
    reference = {"apiVersion": INFRASTRUCTURE, "kind": "AzureManagedMachinePool", "name": name}
    machine = {"clusterName": "demo", "version": version, "infrastructureRef": reference} | (template or {})
    defaults = {"clusterName": "demo", "replicas": replicas, "template": {"spec": machine}}
    return document(CLUSTER_API, "MachinePool", name, defaults | spec)


def managed_pool(spec=None, name="workers"):
    defaults = {"mode": "User", "sku": "Standard_D4s_v5"}
    return document(INFRASTRUCTURE, "AzureManagedMachinePool", name, defaults | (spec or {}))


def manifests(spec=None, name="workers", **machines):
    return [control_plane(), machine_pool(name, **machines), managed_pool(spec, name)]
