"""Kubernetes label and field selectors, as a server applies them."""

import re
from collections.abc import Mapping
from typing import Any

_TERM = re.compile(r"\s*(!?)([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([^()]*)\))?\s*(?:,|$)")


def labels_match(selector: str, labels: Mapping[str, str]) -> bool:
    if _TERM.sub("", selector):
        raise ValueError(f"unable to parse requirement: {selector}")
    for absent, key, equality, value, membership, values in _TERM.findall(selector):
        if equality or membership:
            allowed = [value] if equality else [each.strip() for each in values.split(",")]
            holds = (labels.get(key) in allowed) != ((equality or membership) in ("!=", "notin"))
        else:
            holds = (key in labels) != bool(absent)
        if not holds:
            return False
    return True


def fields_match(selector: str, item: Mapping[str, Any]) -> bool:
    fields = {
        f"{part}.{key}": value for part in ("metadata", "spec") for key, value in item.get(part, {}).items()
    }
    return labels_match(selector, fields)
