"""Manifests for tests."""

from collections.abc import Mapping
from typing import Any

Manifest = dict[str, Any]

_API_VERSION = "hypershift.openshift.io/v1beta1"
RELEASE = "registry.invalid/release:4.18.0"


def node_pool(type: str, block: Mapping[str, Any] | None, name: str = "workers", **spec: Any) -> Manifest:
    """Return a NodePool of the cluster `demo`. Keywords are fields of its spec, and None leaves one out."""
    defaults = {
        "clusterName": "demo",
        "replicas": None if "autoScaling" in spec else 3,
        "release": {"image": RELEASE},
        "management": {"upgradeType": "Replace"},
        "platform": {"type": type, type.lower(): block},
    }
    metadata = {"name": name, "namespace": "clusters"}
    return {"apiVersion": _API_VERSION, "kind": "NodePool", "metadata": metadata, "spec": defaults | spec}


def hosted_cluster(
    type: str, settings: Mapping[str, Any] | None = None, infra_id: str = "demo-a1b2c", **spec: Any
) -> Manifest:
    """Return the HostedCluster `demo`."""
    defaults = {
        "infraID": infra_id,
        "release": {"image": RELEASE},
        "platform": {"type": type, type.lower(): settings},
    }
    metadata = {"name": "demo", "namespace": "clusters"}
    return {
        "apiVersion": _API_VERSION,
        "kind": "HostedCluster",
        "metadata": metadata,
        "spec": defaults | spec,
    }
