import json

import jsonschema
import pytest
import yaml

import poolwright
from poolwright.plugin import InvalidManifest
from tests.support.shared import ROOT, shared
from tests.tanzu.manifests import NEXT_RELEASE, RELEASE, cluster, entry, first_version, tkr, volume

TAINT = {"key": "gpu", "value": "a100", "effect": "NoSchedule", "timeAdded": "2024-05-01T10:00:00Z"}
EVERY_FIELD = entry(
    failureDomain="zone-b",
    labels={"example.com/tier": "gpu", "empty": ""},
    taints=[TAINT, {"key": "spot", "effect": "NoExecute"}],
    volumes=[volume(), volume("1Ti", "scratch", storageClass="silver")],
    tkr={"reference": {"name": RELEASE, "kind": "TanzuKubernetesRelease"}},
    nodeDrainTimeout="1h30m0s",
)


def request(document):
    (pool,) = poolwright.load(document)
    (body,) = poolwright.translate(pool)
    return body


def faults(document):
    with pytest.raises(InvalidManifest) as caught:
        poolwright.load(document)
    return {problem.field: problem.message for problem in caught.value.problems}


def test_every_field_reaches_the_request():
    assert request(cluster(EVERY_FIELD)) == EVERY_FIELD


def test_the_request_fits_the_published_schema():
    crd = yaml.safe_load(shared("specs/crd-tanzukubernetescluster.yaml").read_text())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for step in ("spec", "topology", "nodePools"):
        schema = schema["properties"][step]
    body = request(cluster(EVERY_FIELD))
    jsonschema.validate(body, schema["items"])
    assert body.keys() ^ schema["items"]["properties"].keys() == {"failureDomain"}


def test_each_node_pool_is_a_pool_of_the_cluster():
    pools = poolwright.load(cluster(entry("a", replicas=0), entry("b", replicas=None), version="v1alpha2"))
    assert [(pool.name, pool.replicas) for pool in pools] == [("a", 0), ("b", None)]
    assert {(pool.platform, pool.cluster_name, pool.namespace) for pool in pools} == {
        ("tanzu", "shop", "team")
    }
    assert [poolwright.translate(pool)[0].get("replicas", "absent") for pool in pools] == [0, "absent"]


def test_the_workers_of_v1alpha1_become_a_node_pool():
    assert request(first_version(count="4", volumes=[volume()])) == entry(
        "workers", replicas=4, volumes=[volume()]
    )


@pytest.mark.parametrize(
    ("written", "sent"), [("90s", "1m30s"), ("0", "0s"), ("2h", "2h0m0s"), ("1.5s", "1.5s")]
)
def test_a_duration_is_sent_as_the_server_spells_it(written, sent):
    assert request(cluster(entry(nodeDrainTimeout=written)))["nodeDrainTimeout"] == sent


@pytest.mark.parametrize(
    ("fields", "field", "says"),
    [
        ({"vmClass": None}, "vmClass", "required"),
        ({"failureDomian": "a"}, "failureDomian", "did you mean failureDomain"),
        ({"replicas": -1}, "replicas", "too small"),
        ({"replicas": 2_000_000_000}, "replicas", "too large"),
        ({"name": "a,b=c"}, "name", "not a Kubernetes name"),
        ({"storageClass": "${STORAGE}"}, "storageClass", "unrendered"),
        ({"volumes": [volume("50GB")]}, "volumes[0].capacity.storage", "not a quantity"),
        ({"volumes": [volume(mountPath="data")]}, "volumes[0].mountPath", "absolute"),
        ({"volumes": [volume(), volume(mountPath="/b")]}, "volumes[1].name", "entry 0"),
        ({"taints": [TAINT, TAINT]}, "taints[1].key", "earlier taint"),
        ({"taints": [TAINT | {"timeAdded": "today"}]}, "taints[0].timeAdded", "not a time"),
        ({"tkr": tkr("v1.26.5+vmware.2")}, "tkr.reference.name", "not a Kubernetes name"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, field, says):
    assert says in faults(cluster(entry(**fields)))[f"spec.topology.nodePools[0].{field}"]


def test_a_repeated_name_is_reported_along_with_other_faults():
    assert faults(cluster(entry(), entry(replicas="many"))).keys() == {
        "spec.topology.nodePools[1].name",
        "spec.topology.nodePools[1].replicas",
    }


def test_a_cluster_without_pools_is_refused():
    assert "at least one pool" in faults(cluster())["spec.topology.nodePools"]


def test_the_layout_must_be_that_of_the_version():
    assert (
        "use spec.topology.workers" in faults(cluster(entry(), version="v1alpha1"))["spec.topology.nodePools"]
    )
    assert "apiVersion" in faults(cluster(entry(), version="v1beta9"))


def test_a_version_prefix_matches_by_whole_components():
    assert poolwright.load(first_version({"version": "1.15.1", "fullVersion": "v1.15.1+vmware.1"}))
    contradiction = first_version({"version": "v1.15.1", "fullVersion": "v1.15.10+vmware.1"})
    assert "no prefix" in faults(contradiction)["spec.distribution.version"]


def test_a_release_apart_from_the_control_planes_is_a_warning():
    same, other = poolwright.load(cluster(entry("a", tkr=tkr(RELEASE)), entry("b", tkr=tkr(NEXT_RELEASE))))
    assert not same.warnings
    assert NEXT_RELEASE in other.warnings[0]


def test_an_export_reads_as_the_manifest_that_made_it():
    exported = cluster(entry(), uid="1", managedFields=[{"manager": "kubectl"}]) | {
        "status": {"phase": "running"}
    }
    exported["spec"] |= {"distribution": {"version": "", "fullVersion": None}, "settings": {"network": {}}}
    assert request(exported) == entry()


@pytest.mark.parametrize("version", ["v1alpha1", "v1alpha2", "v1alpha3"])
def test_a_public_manifest_is_applied_and_destroyed_as_it_is(rig, version):
    file = f"tanzu-{version}.yaml"
    meanings = json.loads(shared("manifests/expected.json").read_text())
    (expected,) = next(each["pools"] for each in meanings if each["file"] == file)
    pool = rig.load(shared(f"manifests/{file}"))
    result = rig.apply(pool)
    assert (pool.name, result.ready, result.warnings) == (expected["name"], expected["replicas"], ())
    assert rig.destroy(pool).converged
    assert not rig.simulator.machines()


def test_the_example_applies(rig):
    result = rig.apply(rig.load(ROOT / "examples" / "tanzu.yaml"))
    assert (result.name, result.ready, result.converged) == ("tanzu-workers", 3, True)
