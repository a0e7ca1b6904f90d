"""Which platforms are installed, and which of them can run."""

from typing import Any

from poolwright._registry import Registry, resolve
from poolwright.plugin import PluginError


def describe_platforms(registry: Registry) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for name, platform in sorted(registry.platforms.items()):
        try:
            resolve(platform.provider, "its provider", platform.requirement)
            problem = None
        except PluginError as error:
            problem = str(error)
        entries.append({"name": name, "type": platform.type, "problem": problem})
    return entries + [
        {"name": name, "type": None, "problem": fault} for name, fault in registry.broken.items()
    ]
