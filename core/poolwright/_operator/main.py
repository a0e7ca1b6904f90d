"""Starts the operator. kopf watches the NodePools, and the crew does the work.

Only kopf's stateless event handler is used: its other handlers keep progress and a finalizer on the
object, and several replicas would fight over those.
"""

import dataclasses
import logging
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kopf

from poolwright._manifests.models import GROUP
from poolwright._nodes.guest import keep_to_sandbox
from poolwright._operator.crew import Crew
from poolwright._operator.inputs import API_VERSION, Inputs
from poolwright._operator.leases import Leases
from poolwright._operator.record import concerns_us
from poolwright._operator.telemetry import Metrics, listen
from poolwright._operator.tending import Services
from poolwright._reconcile.run import Options, Run, read_user_data, seconds
from poolwright._registry import Registry
from poolwright.plugin import Context, InputError
from poolwright.plugin.kube import KubeClient, NotFound, api_path

log = logging.getLogger("poolwright")

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# Not the kubeconfig's namespace: two people with different contexts must still meet in one place.
_LEASE_NAMESPACE = "poolwright"
_LOOKUPS_LAST = 600
_WATCHED = ("uid", "generation", "labels", "annotations", "finalizers", "deletionTimestamp")


class Runs:
    """The run that pools share. It is made anew now and then, so that look-ups do not go stale."""

    def __init__(self, options: Options) -> None:
        self._default_user_data = read_user_data(options.user_data)
        self._options = dataclasses.replace(options, user_data=None, approve_csrs=False, timeout=float("inf"))
        self._registry = Registry()
        self._lock = threading.Lock()
        self.run = Run(self._options, self._registry)
        self._made: tuple[int, float] | None = None

    def current(self, leases: Leases) -> Run:
        with self._lock:
            term = leases.term
            if not self._made or self._made[0] != term or time.monotonic() - self._made[1] > _LOOKUPS_LAST:
                self.run, self._made = Run(self._options, self._registry), (term, time.monotonic())
                self.run.default_user_data = self._default_user_data or self.run.default_user_data
                self.run.context._entitled = lambda: leases.in_force(term)
            return self.run


def serve(
    options: Options, namespaces: Sequence[str], lease_namespace: str | None, address: str, interval: str
) -> None:
    runs, metrics = Runs(options), Metrics()
    client = keep_to_sandbox(KubeClient.from_file(None, Context()), runs.run.context)
    try:
        client.request("GET", api_path(API_VERSION, "nodepools", "", next(iter(namespaces), None)), limit=1)
    except NotFound:
        raise InputError(
            "the cluster has no NodePool kind; apply what 'poolwright schema --crd' prints"
        ) from None
    in_cluster = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else None
    lease_namespace = lease_namespace or in_cluster or _LEASE_NAMESPACE
    leases = Leases(client, lease_namespace)
    pause = max(seconds(interval, "--interval"), 1)
    crew = Crew(
        leases,
        Services(client, Inputs(client), metrics, lambda: runs.current(leases), pause, options.approve_csrs),
    )
    bound = listen(
        address, metrics, {"/healthz": crew.healthy, "/readyz": lambda: leases.in_force(leases.term)}
    )
    try:
        leases.renew()
    except NotFound:
        fix = "create it, or pass --lease-namespace"
        raise InputError(f"there is no namespace {lease_namespace} for the Leases; {fix}") from None

    kopf.configure(log_format=kopf.LogFormat.JSON)
    logging.captureWarnings(True)
    logging.getLogger("kopf").setLevel(logging.WARNING)
    log.info(
        "started", extra={"replica": leases.identity, "listen": bound, "leaseNamespace": lease_namespace}
    )
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.networking.connect_timeout = 30
    settings.watching.server_timeout, settings.watching.client_timeout = 300, 330
    crew.start()
    try:
        kopf.run(
            registry=_handlers(client, crew),
            settings=settings,
            standalone=True,
            clusterwide=not namespaces,
            namespaces=namespaces,
        )
    finally:
        crew.stop()


def _handlers(client: KubeClient, crew: Crew) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def login(**_: Any) -> kopf.ConnectionInfo:
        configuration = client._configuration
        header = next((each["value"] for each in configuration.auth_settings().values()), "")
        scheme, _space, token = header.strip().partition(" ")
        return kopf.ConnectionInfo(
            server=client.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
        )

    @kopf.on.event(GROUP, "v1beta1", "nodepools", registry=registry)
    async def notice(event: Any, **_: Any) -> None:
        item, metadata = event["object"], event["object"]["metadata"]
        wanted = event["type"] != "DELETED" and concerns_us(item)
        crew.notice(
            f"{metadata['namespace']}/{metadata['name']}",
            list(map(metadata.get, _WATCHED)) if wanted else None,
        )

    return registry
