"""Keeps calls under Prism Central's rate limits. Overrunning them can lock the account."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from poolwright.plugin import Context, Pacer
from poolwright_nutanix._connection import Endpoint
from poolwright_nutanix._routes import VMS

_LIST_VMS = f"GET {VMS}"
# Calls a second on the smallest Prism Central, which hold until its headers give better figures.
_FIRST_RATES = {_LIST_VMS: 2, f"{_LIST_VMS}/{{}}": 10}
_FIRST_RATE = 5
# No header gives the limit on all calls together, but the one on VM listings shows the deployment's size.
_OVERALL_RATES = {2: 30, 3: 40, 5: 60, 7: 80}
_HEADROOM = 0.97


def _number(headers: Mapping[str, str], name: str) -> float | None:
    try:
        number = float(headers[name])
    except (KeyError, ValueError):
        return None
    return number if 0 < number < math.inf else None


def refresh_period(headers: Mapping[str, str]) -> float:
    return _number(headers, "x-api-ratelimit-refresh-period-seconds") or 1


class Pace:
    """The pace of one operation, such as "GET /vmm/v4.1/ahv/config/vms/{}"."""

    def __init__(self, context: Context, endpoint: Endpoint, operation: str) -> None:
        self._endpoint, self._operation = endpoint, operation
        self._own = Pacer(context, _FIRST_RATES.get(operation, _FIRST_RATE) * _HEADROOM)
        self._overall = context.shared(
            ("nutanix", endpoint.url), lambda: Pacer(context, min(_OVERALL_RATES.values()) * _HEADROOM)
        )
        self._first_call = threading.Lock()
        self._tried = threading.Event()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The first call goes alone, so that the others queue at the rate that its reply gives."""
        if not self._first_call.acquire(blocking=False):
            self._tried.wait()
        try:
            self._own.wait()
            self._overall.wait()
            yield
        finally:
            self._tried.set()

    def learn(self, headers: Mapping[str, str]) -> None:
        if limit := _number(headers, "x-api-ratelimit-limit"):
            rate = limit / refresh_period(headers)
            overall: float | None = _OVERALL_RATES.get(int(rate))
        elif self._endpoint.loopback:
            rate = overall = math.inf
        else:
            return
        self._own.set_limit(rate * _HEADROOM, 1)
        if overall and self._operation == _LIST_VMS:
            self._overall.set_limit(overall * _HEADROOM, 1)

    def hold(self, seconds: float) -> None:
        self._own.hold(seconds)
