"""Writes that were accepted, and whose tasks can still fail."""

from collections.abc import Hashable
from typing import Any

from poolwright_nutanix._client import Prism
from poolwright_nutanix._errors import NotFound
from poolwright_nutanix._tasks import Tasks


class Writes:
    def __init__(self, prism: Prism) -> None:
        self._prism = prism
        self._tasks = Tasks(prism)
        self._started: dict[Hashable, str] = {}

    def start(
        self, what: str, key: Hashable, method: str, route: str, id: str, *, body: Any = None, etag: str = ""
    ) -> None:
        self._started[key] = self._prism.write(what, method, route, id, body=body, etag=etag)

    def under_way(self, what: str, key: Hashable) -> bool:
        """Whether the last write of a key is unfinished. Raises its failure, once."""
        if key not in self._started:
            return False
        task = self._tasks.get(self._started[key])
        if task is None or task.unfinished:
            return True
        del self._started[key]
        # What vanished under a write shows in the next listing.
        if task.failed and not isinstance(failure := self._tasks.failure(what, task), NotFound):
            raise failure
        return False
