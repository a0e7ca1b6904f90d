"""Spaces calls out under a platform's rate limit."""

import threading

from poolwright.plugin._context import Context

_INSTANT = 1e-6


class Pacer:
    """A token bucket that keeps calls under a platform's rate limit. Share it with `Context.shared`."""

    def __init__(self, context: Context, rate: float = float("inf"), burst: float = 1) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._full_at = self._held_until = float("-inf")
        self._interval, self._burst = 1 / rate, burst

    def set_limit(self, rate: float, burst: float) -> None:
        """Allow `burst` calls at once, refilled at `rate` a second."""
        with self._lock:
            now = self._context.clock.monotonic()
            if self._interval and self._full_at > now:
                # The calls already drawn come back at the new rate.
                self._full_at = now + (self._full_at - now) / self._interval / rate
            self._interval, self._burst = 1 / rate, burst

    def set_remaining(self, calls: float) -> None:
        """Take the platform's word that only so many calls are left, if that is fewer than were counted."""
        with self._lock:
            drawn = self._burst - calls
            self._full_at = max(self._full_at, self._context.clock.monotonic() + drawn * self._interval)

    def hold(self, seconds: float) -> None:
        """Let no call through for a while, as a Retry-After asks."""
        with self._lock:
            self._held_until = max(self._held_until, self._context.clock.monotonic() + seconds)

    def wait(self) -> None:
        """Sleep until the next call may go. Raises Throttled if the run ends first."""
        now = self._context.clock.monotonic
        while True:
            with self._lock:
                self._full_at = max(self._full_at, self._held_until, now()) + self._interval
                turn = max(self._full_at - self._burst * self._interval, self._held_until)
            while (delay := turn - now()) > _INSTANT:
                self._context.timeout()
                self._context.sleep(delay)
            # A turn that fell within a later hold is lost, or all such calls would go at once when it ends.
            if self._held_until - now() <= _INSTANT:
                return
