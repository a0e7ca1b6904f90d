"""IAM tokens, fetched by the SDK but kept here.

The SDK's own cache does not renew a token that the service has rejected, and after one failed fetch it
blocks every caller for a minute, whatever their time-out.
"""

import copy
import threading
from typing import Any

from ibm_cloud_sdk_core.authenticators import Authenticator

from poolwright.plugin import Context, Denied, InvalidRequest, ProviderError, Throttled, Transient
from poolwright_powervs._errors import TokenRejected, translated

_USABLE_LIFE = 0.8
_ASSUMED_LIFE = 600


class Tokens:
    def __init__(self, authenticator: Authenticator, context: Context) -> None:
        self._authenticator = authenticator
        self._context = context
        self._lock = threading.Lock()
        self._header: str | None = None
        self._renew_at = 0.0
        context.conceal(getattr(getattr(authenticator, "token_manager", None), "apikey", None))

    def header(self, rejected: str | None = None) -> str:
        """Return a value for `Authorization`. Threads that report the same rejected one share a renewal."""
        with self._lock:
            now = self._context.clock.monotonic()
            if self._header is None or self._header == rejected or now >= self._renew_at:
                self._header, life = self._fetch()
                self._renew_at = now + life * _USABLE_LIFE
                self._context.conceal(self._header.rpartition(" ")[2])
            return self._header

    def _fetch(self) -> tuple[str, float]:
        try:
            with translated("get an IAM token", self._context.clock):
                if hasattr(self._authenticator, "token_manager"):
                    return self._request_token()
                request: dict[str, Any] = {"headers": {}}
                self._authenticator.authenticate(request)
                return request["headers"].get("Authorization", ""), 0
        except (InvalidRequest, TokenRejected) as error:
            raise Denied(f"{error}; check the API key") from None
        except Transient as error:
            # Whatever became of this call, the one that needed the token was never sent.
            raise Throttled(str(error), error.retry_after) from None

    def _request_token(self) -> tuple[str, float]:
        # A copy, since the authenticator may be the caller's own.
        manager = copy.copy(self._authenticator.token_manager)
        limits = {"timeout": self._context.timeout(), "allow_redirects": False}
        manager.http_config = manager.http_config | limits
        reply = manager.request_token()
        try:
            return f"Bearer {reply[manager.token_name]}", float(reply.get("expires_in", _ASSUMED_LIFE))
        except (LookupError, TypeError, ValueError):
            raise ProviderError("cannot get an IAM token: the reply holds none") from None
