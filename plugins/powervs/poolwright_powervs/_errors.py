"""Failures of the SDK and the service, as Poolwright's errors. PowerVS has no stable error codes."""

import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import requests
from ibm_cloud_sdk_core import ApiException

from poolwright.plugin import (
    Clock,
    Denied,
    InvalidRequest,
    OutOfCapacity,
    ProviderError,
    QuotaExceeded,
    Throttled,
    Transient,
    retry_after,
)

_QUOTA = re.compile(r"quota|\blimit\b.*\b(?:exceeded|reached)|\bexceed.*\blimit\b", re.IGNORECASE)
_NO_ROOM = re.compile(
    r"insufficient (?!perm|priv|access)|not enough|no (?:valid |available )?host", re.IGNORECASE
)
_TAKEN = re.compile(r"already (?:exists|in use)|duplicate", re.IGNORECASE)


class Absent(InvalidRequest):
    """What the call names does not exist, or no longer does."""


class NameTaken(Transient):
    """Something of that name exists already."""


class Busy(Transient):
    """Another operation is in the way."""


class Unanswered(Transient):
    """The call timed out, and the service may still be at work on it."""


class TokenRejected(Denied):
    """The service does not accept the token, though IAM may issue one that it does."""


_BY_STATUS: dict[int, Callable[[str], ProviderError]] = {
    401: TokenRejected,
    403: Denied,
    404: Absent,
    409: Busy,
    410: Absent,
}


@contextmanager
def translated(doing: str, clock: Clock) -> Iterator[None]:
    """Never chain the cause: it holds the request, and so the key, the token and the user data."""
    try:
        yield
    except ApiException as error:
        raise _from_reply(f"cannot {doing}", error.http_response, clock.now()) from None
    except requests.ReadTimeout:
        raise Unanswered(f"cannot {doing}: no answer in time") from None
    except requests.RequestException as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise ProviderError(
                f"cannot {doing}: the server's certificate is not trusted; "
                "if a private CA signed it, name that CA's file in REQUESTS_CA_BUNDLE"
            ) from None
        raise Transient(f"cannot {doing}: {_shortened(str(error))}") from None


def _from_reply(failure: str, reply: requests.Response, now: datetime) -> ProviderError:
    status, words = reply.status_code, _words(reply)
    if status < 300:
        return Transient(f"{failure}: the reply is not valid JSON")
    message = f"{failure}: {words} (HTTP {status})"
    if status == 429:
        return Throttled(message, retry_after(reply.headers, now))
    if status in (400, 409, 422) and _TAKEN.search(words):
        return NameTaken(message)
    if status in (400, 403, 422) and _QUOTA.search(words):
        return QuotaExceeded(message)
    if status in (400, 422, 500) and _NO_ROOM.search(words):
        return OutOfCapacity(message)
    if status in (408, 504):
        return Unanswered(message)
    if status >= 500:
        return Transient(message, retry_after(reply.headers, now))
    return _BY_STATUS.get(status, InvalidRequest)(message)


def _words(reply: requests.Response) -> str:
    """The SDK shows only `error`, which is seldom more than "bad request"."""
    words = reply.text
    with suppress(ValueError, AttributeError):
        body = reply.json()
        found = (body.get(key) for key in ("description", "errorMessage", "message", "error"))
        words = str(next(filter(None, found), words))
    return _shortened(words) or reply.reason


def _shortened(text: str) -> str:
    # Whole words only: half of a quoted secret would no longer be recognised, and so not be redacted.
    return textwrap.shorten(text, 400, placeholder=" ...", break_long_words=False, break_on_hyphens=False)
