"""Two questions that every HTTP client of a platform has."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from urllib.parse import urlsplit

_LONGEST_HOLD = 600.0


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def retry_after(headers: Mapping[str, str], now: datetime) -> float | None:
    """Return the seconds that a reply's Retry-After asks for, ten minutes at most."""
    text = headers.get("Retry-After", "")
    for seconds in (float, lambda date: (parsedate_to_datetime(date) - now).total_seconds()):
        with suppress(ValueError, TypeError):
            return min(_LONGEST_HOLD, max(0.0, seconds(text)))
    return None
