"""Gathers the faults of several steps, so that one run reports them all."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from poolwright.plugin import InvalidManifest, Problem

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class Faults(list[Problem]):
    def attempt(
        self, step: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Value | None:
        try:
            return step(*args, **kwargs)
        except InvalidManifest as error:
            self.extend(error.problems)
            return None

    def error(self) -> InvalidManifest:
        files = {file: rank for rank, file in enumerate(dict.fromkeys(problem.file for problem in self))}
        return InvalidManifest(sorted(self, key=lambda problem: (files[problem.file], problem.line or 0)))

    def raise_any(self) -> None:
        if self:
            raise self.error()
