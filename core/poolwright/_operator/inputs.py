"""The objects beside a NodePool that it may refer to. Nothing outside its namespace is ever read."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from poolwright._manifests.models import GROUP
from poolwright._manifests.sources import read_sources
from poolwright.plugin import Document, digest
from poolwright.plugin.kube import KubeClient, NotFound, Object, api_path

API_VERSION = f"{GROUP}/v1beta1"

_KINDS = {"HostedCluster": API_VERSION, "HostedControlPlane": API_VERSION, "Secret": "v1", "ConfigMap": "v1"}
_FRESH_FOR = 5.0
_IDENTITY = ("name", "namespace", "creationTimestamp", "annotations")


def to_document(item: Object) -> list[Document]:
    """An object over the reader's limits is left out, and so shows as absent if a pool needs it."""
    name = f"{item['kind']} {item['metadata'].get('namespace')}/{item['metadata']['name']}"
    return [Document(name, each.data) for each in read_sources([item], (), [])]


@dataclass(frozen=True)
class Neighbours:
    objects: list[Object] = field(repr=False)
    documents: list[Document]
    fingerprint: str
    read_at: float

    def cluster(self, name: str) -> Object | None:
        clusters = (each for each in self.objects if each["kind"].startswith("Hosted"))
        return next((each for each in clusters if each["metadata"]["name"] == name), None)


class Inputs:
    """Reads a namespace once for all of its pools."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._known: dict[str, Neighbours] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def of(self, namespace: str, not_before: float) -> Neighbours:
        with self._locks[namespace]:
            known, now = self._known.get(namespace), time.monotonic()
            if known and known.read_at >= max(not_before, now - _FRESH_FOR):
                return known
            objects = [_essence(kind, item) for kind in _KINDS for item in self._list(kind, namespace)]
            fingerprint = digest(objects, 32)
            unchanged = known and known.fingerprint == fingerprint
            documents = (
                known.documents if known and unchanged else [d for each in objects for d in to_document(each)]
            )
            self._known[namespace] = Neighbours(objects, documents, fingerprint, now)
            return self._known[namespace]

    def _list(self, kind: str, namespace: str) -> list[Object]:
        try:
            return self._client.list(api_path(_KINDS[kind], f"{kind.lower()}s", "", namespace))
        except NotFound:
            return []


def _essence(kind: str, item: Object) -> Object:
    """Drop what changes all the time and means nothing to a pool."""
    status = {key: value for key, value in item.get("status", {}).items() if key != "conditions"}
    metadata = {key: item["metadata"][key] for key in _IDENTITY if key in item["metadata"]}
    return item | {"apiVersion": _KINDS[kind], "kind": kind, "metadata": metadata, "status": status}
