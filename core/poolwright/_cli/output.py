"""All that the command line prints. Results go to standard output, and the rest to standard error."""

import json
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TextIO

import yaml

from poolwright._planning.explain import counted
from poolwright.plugin import InvalidManifest, Plan, Pool, PoolwrightError, Result

Piece = str | tuple[str, str]
"""Text, or text and a Rich style."""

MARKS = {
    "create": ("+", "green"),
    "replace": ("~", "yellow"),
    "update": ("*", "cyan"),
    "adopt": ("*", "cyan"),
    "delete": ("-", "red"),
    "keep": ("=", "dim"),
}
_MOST_ACTIONS = 10
# For these, True is the news.
_PROGRESS_CONDITIONS = ("Updating", "Autoscaling", "Autorepair")


def printable(text: str) -> str:
    """Spell out control characters, which a name or a server's message could use to drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c for c in text
    )


def write_line(stream: TextIO, *pieces: Piece) -> None:
    styled = [(printable(p), "") if isinstance(p, str) else (printable(p[0]), p[1]) for p in pieces]
    if stream.isatty():
        from rich.console import Console
        from rich.text import Text

        Console(file=stream, soft_wrap=True).print(Text.assemble(*styled))
    else:
        line = "".join(text for text, _ in styled) + "\n"
        stream.write(line.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()


def _columns(rows: Sequence[Sequence[str]]) -> Iterable[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


class Printer:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._shared_names: set[str] = set()

    def tell_apart(self, pools: Iterable[Pool]) -> None:
        names = Counter(name for name, _ in {(pool.name, pool.cluster_name) for pool in pools})
        self._shared_names = {name for name, clusters in names.items() if clusters > 1}

    def label(self, name: str, cluster: str) -> str:
        """Name a pool as `--pool` would have to."""
        return f"{cluster}/{name}" if name in self._shared_names else name

    def label_of(self, pool: Pool) -> str:
        return self.label(pool.name, pool.cluster_name)

    def note(self, text: str) -> None:
        write_line(sys.stderr, text)

    def warning(self, text: str) -> None:
        write_line(sys.stderr, ("warning: ", "yellow"), text)

    def error(self, text: str) -> None:
        write_line(sys.stderr, ("error: ", "bold red"), text)

    def json(self, pools: Iterable[Mapping[str, Any]], **rest: Any) -> None:
        print(json.dumps({"pools": list(pools), **rest}, indent=2, default=str))

    def failure(self, error: PoolwrightError) -> None:
        lines = (
            list(map(str, error.problems)) if isinstance(error, InvalidManifest) else str(error).split("\n")
        )
        for line in lines:
            self.error(line)
        if self.as_json:
            self.json([], errors=lines)

    def warnings_of(self, pool: Pool) -> list[str]:
        warnings = [*pool.warnings, *map(str, pool.missing)]
        for warning in warnings:
            self.warning(f"{self.label_of(pool)}: {warning}")
        return warnings

    def valid(self, pools: Sequence[Pool]) -> None:
        entries = []
        for pool in pools:
            bounds = asdict(pool.autoscaling) if pool.autoscaling else {"min": None, "max": None}
            identity = {"name": pool.name, "platform": pool.platform, "cluster": pool.cluster_name}
            entries.append(
                {**identity, "replicas": pool.replicas, **bounds, "warnings": self.warnings_of(pool)}
            )
            if not self.as_json:
                fixed = "no count" if pool.replicas is None else counted(pool.replicas)
                size = "{min} to {max} machines".format(**bounds) if pool.autoscaling else fixed
                write_line(
                    sys.stdout,
                    (self.label_of(pool), "bold"),
                    f" ({pool.platform}): ",
                    ("valid", "green"),
                    f", {size}",
                )
        if self.as_json:
            self.json(entries)

    def requests(self, pool: Pool, requests: Sequence[Mapping[str, Any]]) -> None:
        for request in json.loads(json.dumps(requests, default=str)):
            write_line(sys.stdout, f"--- # {self.label_of(pool)} ({pool.platform})")
            print(yaml.safe_dump(request, sort_keys=False), end="")

    def plan(self, plan: Plan, stream: TextIO) -> None:
        counts: list[Piece] = []
        for verb, count in asdict(plan.summary).items():
            counts += [", ", (f"{count} to {verb}", MARKS[verb][1])] if count else []
        headline = counts[1:] if plan.changes else [("no changes", "green"), *counts]
        write_line(
            stream,
            (self.label(plan.name, plan.cluster), "bold"),
            f" ({plan.platform}): ",
            *(headline or ["no machine changes"]),
        )
        for reason in plan.reasons:
            mark, style = MARKS.get(reason.split()[0].rstrip(":"), (" ", ""))
            write_line(stream, (f"  {mark} ", style), reason)
        if stream is sys.stdout and plan.actions:
            write_line(stream, ("  next pass:", "dim"))
            for action in plan.actions[:_MOST_ACTIONS]:
                write_line(stream, (f"    {action.action} ", MARKS[action.action][1]), action.machine)
            if more := len(plan.actions[_MOST_ACTIONS:]):
                write_line(stream, (f"    and {more} more; -o json lists them all", "dim"))

    def result(self, result: Result, destroyed: bool, detailed: bool) -> None:
        if result.paused:
            verdict = ("paused, so nothing was changed", "yellow")
        elif result.converged:
            verdict = ("destroyed" if destroyed else "converged", "green")
        else:
            verdict = ("timed out" if result.timed_out else "not converged", "red")
        if result.ready is None or result.desired is None or (destroyed and result.converged):
            counts = ""
        elif result.ready > result.desired:
            counts = f", {result.ready} ready, {result.desired} desired"
        else:
            counts = f", {result.ready} of {result.desired} ready"
        version = f", version {result.version}" if result.version else ""
        write_line(
            sys.stdout,
            (self.label(result.name, result.cluster), "bold"),
            f" ({result.platform}): ",
            verdict,
            counts,
            version,
        )
        if not detailed:
            return
        rows = [
            (
                m.name,
                m.id,
                m.state,
                "yes" if m.ready else "no",
                "yes" if m.up_to_date else "no",
                m.message or m.node or "",
            )
            for m in result.machines
        ]
        for index, line in enumerate(
            _columns([("NAME", "ID", "STATE", "READY", "UP-TO-DATE", ""), *rows]) if rows else ()
        ):
            write_line(sys.stdout, (f"  {line}", "" if index else "dim"))
        for each in result.conditions:
            if (each.status == "True") == each.type.startswith(_PROGRESS_CONDITIONS):
                write_line(
                    sys.stdout, (f"  {each.type}={each.status}", "yellow"), f" {each.message}".rstrip()
                )

    def platforms(self, entries: Sequence[Mapping[str, Any]]) -> None:
        if self.as_json:
            print(json.dumps({"platforms": entries}, indent=2))
            return
        rows = [(each["name"], each["type"] or "-", each["problem"] or "ready") for each in entries]
        for line in _columns([("PLATFORM", "NODEPOOL TYPE", "STATE"), *rows]):
            write_line(sys.stdout, line)
