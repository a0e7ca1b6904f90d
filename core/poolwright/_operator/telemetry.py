"""Health probes and Prometheus metrics."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from poolwright.plugin import InputError, Result

_POOL = ("namespace", "pool")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.held = Gauge("poolwright_pools_held", "Pools that this replica holds", registry=registry)
        self.passes = Counter(
            "poolwright_passes", "Passes, by how they ended", ["outcome"], registry=registry
        )
        self.seconds = Histogram("poolwright_pass_seconds", "The time of a pass", registry=registry)
        self.events = Counter(
            "poolwright_events", "Creates, deletes, errors and so on", ["kind"], registry=registry
        )
        self._by_pool = {
            field: Gauge(f"poolwright_pool_{field}", text, _POOL, registry=registry)
            for field, text in (
                ("desired", "Machines that the pool should have"),
                ("ready", "Machines that are ready"),
                ("converged", "1 if the pool has converged"),
            )
        }

    def record(self, namespace: str, result: Result) -> None:
        for field, gauge in self._by_pool.items():
            if (value := getattr(result, field)) is not None:
                gauge.labels(namespace, result.name).set(value)

    def forget(self, namespace: str, pool: str) -> None:
        for gauge in self._by_pool.values():
            with suppress(KeyError):
                gauge.remove(namespace, pool)


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass


def listen(address: str, metrics: Metrics, probes: dict[str, Callable[[], bool]]) -> str:
    """Serve from a thread, and return the address that was bound."""
    exposition = make_wsgi_app(metrics.registry)

    def answer(environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            body: Iterable[bytes] = exposition(environ, start)
            return body
        probe = probes.get(environ["PATH_INFO"])
        status = "404 Not Found" if not probe else "200 OK" if probe() else "503 Service Unavailable"
        start(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    host, _, port = address.rpartition(":")
    try:
        server = make_server(host or "127.0.0.1", int(port), answer, ThreadingWSGIServer, _QuietHandler)
    except (ValueError, OverflowError, OSError) as error:
        raise InputError(
            f"--listen {address}: {error}; give a free HOST:PORT, such as 127.0.0.1:8080"
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return "{}:{}".format(*server.server_address)
