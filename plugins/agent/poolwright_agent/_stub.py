"""Takes an ignition stub apart. An Agent has no field for user data, only for these parts of it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from poolwright.plugin import InputError, UserData


@dataclass(frozen=True, repr=False)
class Stub:
    config_pool: str
    token: UserData
    headers: Mapping[str, str]


def read_stub(user_data: UserData) -> Stub:
    """Raises InputError, in words that quote nothing of the user data."""
    if user_data.redacted:
        hidden = user_data.content.decode()
        return Stub(hidden, user_data, {hidden: hidden})
    try:
        return _parts(json.loads(user_data.content))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise _unusable("is not an ignition stub") from None


def _parts(config: Any) -> Stub:
    merged: list[Any] = config["ignition"].get("config", {}).get("merge") or []
    if len(merged) != 1:
        raise _unusable(f"has {len(merged)} entries in ignition.config.merge")
    for section in ("kernelArguments", "passwd", "storage", "systemd"):
        if any((config.get(section) or {}).values()):
            raise _unusable(f"has a {section} section, which would never reach the host")
    source = urlsplit(merged[0]["source"])
    config_pool = source.path.rpartition("/")[2]
    if source.scheme not in ("http", "https") or not config_pool:
        raise _unusable("has a source that is not a URL such as https://server/ignition")
    headers, authorization = {}, ""
    for header in merged[0].get("httpHeaders") or ():
        if header["name"].lower() == "authorization":
            authorization = header["value"]
        elif header.get("value") is not None:
            headers[header["name"]] = str(header["value"])
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise _unusable("has no bearer token")
    return Stub(config_pool, UserData(token.encode()), headers)


def _unusable(fault: str) -> InputError:
    return InputError(
        f"the user data {fault}; an Agent pool needs ignition JSON that only merges one source, "
        "with an 'Authorization: Bearer' header, as in HyperShift's user-data Secret"
    )
