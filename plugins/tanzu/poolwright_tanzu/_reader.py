"""Reads each node pool of a TanzuKubernetesCluster as a pool."""

from collections.abc import Iterator

from poolwright.plugin import Cluster, Document, Documents, InvalidManifest, Pool, Problem
from poolwright_tanzu._spec import TanzuKubernetesCluster, TanzuPool, Topology, repeats

_NODE_POOLS = "spec.topology.nodePools"
_WORKERS = "spec.topology.workers"


def read_pools(document: Document, documents: Documents) -> list[Pool]:
    problems = list(_layout_problems(document))
    try:
        manifest = document.read(TanzuKubernetesCluster)
    except InvalidManifest as error:
        raise InvalidManifest([*problems, *error.problems]) from None
    if problems:
        raise InvalidManifest(problems)
    cluster = Cluster(
        name=document.name,
        namespace=document.namespace,
        annotations=manifest.metadata.annotations,
        version=manifest.spec.release or None,
        document=document,
    )
    return [
        Pool(
            name=block.name,
            cluster_name=cluster.name,
            namespace=cluster.namespace,
            cluster=cluster,
            platform="tanzu",
            block=block,
            replicas=block.replicas,
            node_labels=block.labels,
            taints=block.taints,
            drain_timeout=block.node_drain_timeout or 0,
            document=document,
            block_path=path,
            documents=documents,
        )
        for path, block in _blocks(manifest.spec.topology).items()
    ]


def _layout_problems(document: Document) -> Iterator[Problem]:
    """Find what is wrong with the set of pools, even while a field of one of them is invalid."""
    used, unused = (_WORKERS, _NODE_POOLS) if document.version == "v1alpha1" else (_NODE_POOLS, _WORKERS)
    if document.get(unused) is not None:
        yield document.problem(unused, f"is not a field of {document.version}; use {used}")
    elif document.get(used) in (None, []):
        yield document.problem(used, "is missing or empty; describe at least one pool of workers")
    if isinstance(entries := document.get(_NODE_POOLS), list):
        names = (document.text(f"{_NODE_POOLS}.{index}.name") for index in range(len(entries)))
        yield from (document.problem(*rule) for rule in repeats(_NODE_POOLS, "name", names))


def _blocks(topology: Topology) -> dict[str, TanzuPool]:
    if not (workers := topology.workers):
        return {f"{_NODE_POOLS}.{index}": block for index, block in enumerate(topology.node_pools)}
    # The Supervisor gives it this name when it converts v1alpha1.
    entry = {"name": "workers", "replicas": workers.count, "vmClass": workers.vm_class}
    entry |= {"storageClass": workers.storage_class, "volumes": workers.volumes}
    return {_WORKERS: TanzuPool.model_validate(entry)}
