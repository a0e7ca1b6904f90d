"""Where on the hub a pool finds its hosts, and the ClusterDeployment that it binds them to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from poolwright.plugin import InputError, Lookups, Pool, matching

KUBECONFIG_VARIABLE = "POOLWRIGHT_AGENT_KUBECONFIG"
NAMESPACE_VARIABLE = "POOLWRIGHT_AGENT_NAMESPACE"
DEPLOYMENT_VARIABLE = "POOLWRIGHT_AGENT_DEPLOYMENT_NAMESPACE"

_NAMESPACE = r"(?:[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)?"
_NOT_A_NAMESPACE = "is not a namespace; use at most 63 lower-case letters, digits and '-'"

Namespace = Annotated[str, matching(_NAMESPACE, _NOT_A_NAMESPACE)]


@dataclass(frozen=True, kw_only=True)
class Placement(Lookups):
    agent_namespace: str
    deployment_namespace: str


def agent_namespace(pool: Pool, environment: Mapping[str, str]) -> str:
    """Return "" if neither the manifests nor the environment say."""
    settings = pool.cluster.settings if pool.cluster else None
    return (settings.agent_namespace if settings else "") or _variable(NAMESPACE_VARIABLE, environment)


def deployment_namespace(pool: Pool, environment: Mapping[str, str]) -> str:
    """Return the control plane's namespace, or "" if neither the manifests nor the environment say."""
    if pool.cluster and pool.cluster.control_plane_namespace:
        return pool.cluster.control_plane_namespace
    if pool.namespace:
        return f"{pool.namespace}-{pool.cluster_name}".replace(".", "-")
    return _variable(DEPLOYMENT_VARIABLE, environment)


def _variable(name: str, environment: Mapping[str, str]) -> str:
    value = environment.get(name, "")
    if not re.fullmatch(_NAMESPACE, value):
        raise InputError(f"{name} is {value!r}, which {_NOT_A_NAMESPACE}")
    return value
