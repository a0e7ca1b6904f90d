"""Make a cloud's machines match a NodePool manifest, with no management cluster and no state file."""

from poolwright._api import apply, destroy, load, plan, reconcile, scale, status, translate
from poolwright.plugin import (
    InputError,
    InvalidManifest,
    Plan,
    PluginError,
    Pool,
    PoolwrightError,
    ProviderError,
    Refused,
    Result,
)

__all__ = [
    "InputError",
    "InvalidManifest",
    "Plan",
    "PluginError",
    "Pool",
    "PoolwrightError",
    "ProviderError",
    "Refused",
    "Result",
    "apply",
    "destroy",
    "load",
    "plan",
    "reconcile",
    "scale",
    "status",
    "translate",
]
