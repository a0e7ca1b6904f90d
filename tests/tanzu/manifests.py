RELEASE = "v1.26.5---vmware.2-tkg.1"
NEXT_RELEASE = "v1.27.6---vmware.1-tkg.1"
OS_IMAGE = "run.tanzu.vmware.com/resolve-os-image"


def tkr(name):
    return {"reference": {"name": name}}


def volume(size="50Gi", name="images", **fields):
    return {"name": name, "mountPath": f"/var/lib/{name}", "capacity": {"storage": size}, **fields}


def entry(name="gpu", **fields):
    merged = {"name": name, "replicas": 2, "vmClass": "best-effort-small", "storageClass": "gold"} | fields
    return {key: value for key, value in merged.items() if value is not None}


def cluster(*entries, version="v1alpha3", release=RELEASE, **metadata):
    control_plane = {
        "replicas": 3,
        "vmClass": "guaranteed-small",
        "storageClass": "gold",
        "tkr": tkr(release),
    }
    return {
        "apiVersion": f"run.tanzu.vmware.com/{version}",
        "kind": "TanzuKubernetesCluster",
        "metadata": {"name": "shop", "namespace": "team", **metadata},
        "spec": {"topology": {"controlPlane": control_plane, "nodePools": list(entries)}},
    }


def first_version(distribution=None, **workers):
    document = cluster(version="v1alpha1")
    nodes = {"count": 1, "class": "best-effort-small", "storageClass": "gold"}
    document["spec"] = {
        "distribution": distribution or {"version": "v1.26"},
        "topology": {"controlPlane": nodes, "workers": nodes | workers},
    }
    return document
