"""The vm-jsonpatch annotation."""

import json

import pytest

import poolwright
from poolwright.plugin import InvalidManifest
from tests.kubevirt.pools import PATCH, add, converged, documents, instance_spec, load, requests, stored

T = "/spec/template/spec"


def test_the_pools_patch_applies_after_the_clusters():
    cluster_patch = [add(f"{T}/priorityClassName", "low"), add(f"{T}/hostname", "kept")]
    patch = [{"op": "replace", "path": f"{T}/priorityClassName", "value": "high"}]
    spec = instance_spec(cluster_patch=cluster_patch, patch=patch)
    assert (spec["priorityClassName"], spec["hostname"]) == ("high", "kept")


def test_add_makes_missing_objects_and_lists():
    spec = instance_spec(
        patch=[
            add(f"{T}/domain/memory/hugepages/pageSize", "1Gi"),
            add(f"{T}/tolerations/-", {"key": "a"}),
            add(f"{T}/tolerations/1/key", "b"),
        ]
    )
    assert spec["domain"]["memory"] == {"guest": "8Gi", "hugepages": {"pageSize": "1Gi"}}
    assert spec["tolerations"] == [{"key": "a"}, {"key": "b"}]


def test_each_vm_gets_its_own_copy_of_an_added_disk():
    patch = [
        add("/spec/dataVolumeTemplates/-", {"metadata": {"name": "data"}, "spec": {"source": {"blank": {}}}}),
        add(f"{T}/volumes/-", {"name": "data", "dataVolume": {"name": "data"}}),
        add(f"{T}/volumes/-", {"name": "common", "dataVolume": {"name": "common"}}),
    ]
    for vm in requests(patch=patch, replicas=2)[:2]:
        own = [f"{vm['metadata']['name']}-{disk}" for disk in ("rhcos", "data")]
        assert [each["metadata"]["name"] for each in vm["spec"]["dataVolumeTemplates"]] == own
        volumes = vm["spec"]["template"]["spec"]["volumes"]
        assert [each["dataVolume"]["name"] for each in volumes[:3]] == [*own, "common"]


def test_replacing_the_labels_cannot_take_the_owner_mark_away():
    pool_key = load().owner.key
    metadata = requests(patch=[add("/metadata/labels", {"team": "a"})])[0]["metadata"]
    assert metadata["labels"].items() >= {"team": "a", "poolwright-owner": pool_key}.items()


def test_the_layout_of_a_patch_is_not_part_of_the_revision():
    operation = add(f"{T}/hostname", "a")
    relaid = json.dumps([dict(reversed(operation.items())) | {"note": "why"}], indent=4)
    assert load(patch=[operation]).revision == load(patch=relaid).revision


@pytest.mark.parametrize("holder", ["patch", "cluster_patch"])
def test_a_changed_patch_rolls_the_pool(rig, holder):
    converged(rig.apply(rig.load(*documents())))
    edited = rig.load(*documents(**{holder: [add(f"{T}/priorityClassName", "high")]}))
    assert PATCH in " ".join(rig.plan(edited).reasons)
    converged(rig.apply(edited))
    (vm,) = stored(rig, "virtualmachines")
    assert vm["spec"]["template"]["spec"]["priorityClassName"] == "high"


REFUSALS = {
    "not JSON": ("op: add", "is not a JSON patch"),
    "NaN": ('[{"op": "add", "path": "/spec/a", "value": NaN}]', "is not a JSON patch"),
    "endless nesting": ("[" * 100_000, "is not a JSON patch"),
    "deep value": ([add("/spec/a", json.loads("[" * 50 + "]" * 50))], "too deeply nested"),
    "deep path": ([add("/spec" + "/a" * 5000, 1)], "too deeply nested"),
    "not an object": (["add"], "no known op in operation 1"),
    "no value": ([{"op": "add", "path": "/spec/a"}], "no value in operation 1"),
    "from is no text": ([{"op": "copy", "path": "/spec/a", "from": 1}], "cannot copy"),
    "bad escape": ([add("/spec/~2", 1)], "cannot add"),
    "too many": ([add("/spec/a", 1)] * 201, "at most 200"),
    "doubling": ([{"op": "copy", "from": "/spec", "path": f"/spec/{n}"} for n in range(60)], "too large"),
    "missing target": ([{"op": "remove", "path": f"{T}/tolerations"}], "operation 1: cannot remove"),
    "past the end": ([add(f"{T}/networks/5/name", "a")], "cannot add"),
    "through a scalar": ([add("/spec/runStrategy/a/b", "a")], "cannot add"),
    "failed test": ([{"op": "test", "path": "/spec/runStrategy", "value": "Once"}], "does not hold"),
    "name": ([add("/metadata/name", "other")], "cannot be patched"),
    "near miss": ([add("/metadata/labelsX", {})], "cannot be patched"),
    "owner": ([add("/metadata/labels/poolwright-owner", "other")], "what Poolwright owns"),
    "no volumes": ([{"op": "remove", "path": f"{T}/volumes"}], "breaks the VM"),
    "labels as text": ([add("/metadata/labels", "a")], "breaks the VM"),
    "halted": ([add("/spec/runStrategy", "Halted")], "nothing would start"),
    "running": ([add("/spec/running", True)], "nothing would start"),
    "external": ([add(f"{T}/evictionStrategy", "External")], "blocks a host's drain"),
}


@pytest.mark.parametrize(("patch", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_patch_is_refused_when_the_pool_is_read(patch, message):
    with pytest.raises(InvalidManifest, match=message) as caught:
        load(patch=patch)
    assert [problem.field for problem in caught.value.problems] == [f"metadata.annotations.{PATCH}"]


def test_a_fault_of_the_clusters_patch_points_at_the_cluster(tmp_path):
    for document in documents(cluster_patch="{}"):
        (tmp_path / f"{document['kind']}.json").write_text(json.dumps(document))
    with pytest.raises(InvalidManifest, match=r"HostedCluster\.json:1"):
        poolwright.load(tmp_path)
