"""Tanzu Kubernetes releases, which are spelled both as versions and as object names."""

import re
from collections.abc import Mapping
from typing import Any


def release_name(version: str) -> str:
    """Spell `1.24.9+vmware.1` as the name of its object, `v1.24.9---vmware.1`."""
    return f"v{version.removeprefix('v').replace('+', '---')}" if version else ""


def matches(release: str, prefix: str) -> bool:
    """Compare by whole components, so that v1.15.1 is no prefix of v1.15.10."""
    wanted = re.split(r"[-.]+", release_name(prefix))
    return re.split(r"[-.]+", release_name(release))[: len(wanted)] == wanted


def kubernetes_version(release: str) -> str:
    return release_name(release).partition("-")[0]


def release_of(nodes: Mapping[str, Any]) -> str:
    """Return the release that a node pool or a control plane names, or ""."""
    return str(((nodes.get("tkr") or {}).get("reference") or {}).get("name", ""))
