import pytest
import yaml

import poolwright
from poolwright.testing.conformance import node_pool
from poolwright_powervs._spec import PowerVSSpec
from tests.powervs.support import IMPORTED, NAMED, SETTINGS, applied, documents, load, sent
from tests.support.shared import ROOT, shared

DEFAULTS = {
    "systemType": "s922",
    "processorType": "shared",
    "processors": "0.50",
    "memoryGiB": 32,
    "storageType": "tier1",
    "imageDeletePolicy": "delete",
    "image": {},
}
CUSTOM = {
    "systemType": "e1080",
    "processorType": "capped",
    "processors": "1.25",
    "memoryGiB": 64,
    "storageType": "tier3",
    "image": {"id": "image-1"},
}


def read(block=NAMED, settings=SETTINGS, **spec):
    (pool,) = poolwright.load(*documents(block, settings, **spec))
    return pool


def request(block, **spec):
    return poolwright.translate(read(block, **spec))[0]


def test_every_field_reaches_the_create_call(rig):
    pool = load(rig, CUSTOM)
    (machine,) = applied(rig, pool, user_data=b'{"ignition": {}}').machines
    (body,) = sent(rig, "POST pvm-instances")
    tags = body.pop("userTags")
    assert body == {
        "serverName": machine.name,
        "sysType": "e1080",
        "procType": "capped",
        "processors": 1.25,
        "memory": 64,
        "imageID": "image-1",
        "storageType": "tier3",
        "networks": [{"networkID": "net-1"}],
        "userData": "eyJpZ25pdGlvbiI6IHt9fQ==",
    }
    assert {f"poolwright-owner:{pool.owner.key}", "poolwright-infra-id:demo-a1b2c"} <= set(tags)


def test_a_bare_pool_translates_with_defaults_and_placeholders():
    (pool,) = poolwright.load(node_pool("PowerVS", None, replicas=1))
    (body,) = poolwright.translate(pool)
    expected = {
        "sysType": "s922",
        "procType": "shared",
        "processors": 0.5,
        "memory": 32,
        "storageType": "tier1",
        "imageID": "<id of the release's image, once imported>",
        "networks": [{"networkID": "<network id>"}],
        "userData": "<redacted>",
    }
    assert {key: body[key] for key in expected} == expected


def test_dedicated_processors_default_to_one():
    assert request({"processorType": "dedicated"})["processors"] == 1


@pytest.mark.parametrize(
    ("kind", "cores", "memory", "expected"),
    [
        ("shared", 1, "1Gi", (0.25, 2)),
        ("shared", 4, "16Gi", (0.5, 16)),
        ("capped", 9, "20G", (1.25, 19)),
        ("dedicated", 9, "16Gi", (2, 16)),
    ],
)
def test_a_portable_size_counts_eight_threads_to_a_core(kind, cores, memory, expected):
    body = request({"processorType": kind}, size={"cores": cores, "memory": memory})
    assert (body["processors"], body["memory"]) == expected


@pytest.mark.parametrize(
    ("block", "spec", "complaint"),
    [
        ({"processors": "0.1"}, {}, "processors.*0.25 or more"),
        ({"processors": "nan"}, {}, "processors"),
        ({"processors": "500m"}, {}, "processors.*not a number"),
        ({"processorType": "dedicated", "processors": "1.5"}, {}, "processors.*set it to 2"),
        ({"processorType": "Shared"}, {}, "processorType.*'shared'"),
        ({"memoryGiB": 1}, {}, "memoryGiB.*2 or more"),
        ({"memoryGB": 32}, {}, "did you mean memoryGiB"),
        ({"storageType": "tier2"}, {}, "storageType"),
        ({"imageDeletePolicy": "keep"}, {}, "imageDeletePolicy"),
        ({}, {"arch": "arm64"}, "spec.arch.*ppc64le"),
        ({"memoryGiB": 32}, {"size": {"cores": 4, "memory": "16Gi"}}, "memoryGiB.*spec.size"),
        ({"processors": 1}, {"size": {"cores": 4, "memory": "16Gi"}}, "processors.*spec.size"),
    ],
)
def test_a_field_that_cannot_take_effect_is_refused_by_name(block, spec, complaint):
    with pytest.raises(poolwright.InvalidManifest, match=complaint):
        read(block, **spec)


@pytest.mark.parametrize("field", ["region", "zone", "accountID", "serviceInstanceID"])
def test_a_cluster_setting_cannot_bend_a_host_name_path_or_header(field):
    with pytest.raises(poolwright.InvalidManifest, match=f"{field}.*not an IBM Cloud identifier"):
        read(settings=SETTINGS | {field: "elsewhere.invalid/"})


def test_a_retiring_system_type_is_warned_of():
    assert any("defaults to s922" in text and "retiring" in text for text in read({}).warnings)
    assert any("is e980" in text for text in read({"systemType": "e980"}).warnings)
    assert not read(IMPORTED).warnings


def test_an_omitted_arch_and_the_api_servers_default_both_mean_ppc64le():
    omitted, filled_in, written = (read(arch=arch) for arch in (None, "amd64", "ppc64le"))
    assert omitted.arch == filled_in.arch == "ppc64le"
    assert omitted.revision == filled_in.revision == written.revision
    assert [len(pool.warnings) for pool in (omitted, filled_in, written)] == [0, 1, 0]


@pytest.mark.parametrize(
    ("block", "revision"),
    [
        (None, "1xfrgw46"),
        (DEFAULTS, "1xfrgw46"),
        ({"imageDeletePolicy": "retain"}, "1xfrgw46"),
        ({"processorType": "dedicated"}, "1dd6izlh"),
        ({"processorType": "dedicated", "processors": 1}, "1dd6izlh"),
        (CUSTOM, "1lqkp3yw"),
        (CUSTOM | {"processors": 1.25, "image": {"id": "image-1", "name": "rhcos"}}, "1lqkp3yw"),
        (NAMED, "1e3t6uu5"),
    ],
)
def test_revisions_are_a_stored_format(block, revision):
    assert read(block).revision == revision


def test_each_machine_field_changes_the_revision():
    assert len({read({key: value}).revision for key, value in CUSTOM.items()} | {read({}).revision}) == 7


def test_a_mark_too_long_for_a_tag_is_left_off(rig):
    applied(rig, load(rig, name=".".join(["a" * 60] * 3)))
    keys = {tag.partition(":")[0] for tag in sent(rig, "POST pvm-instances")[0]["userTags"]}
    assert "poolwright-owner" in keys and "poolwright-pool" not in keys


def test_the_block_has_the_published_fields_and_takes_their_values():
    crd = yaml.load(shared("specs/crd-hypershift-nodepool.yaml").read_text(), yaml.CSafeLoader)
    schema = crd["spec"]["versions"][-1]["schema"]["openAPIV3Schema"]
    fields = schema["properties"]["spec"]["properties"]["platform"]["properties"]["powervs"]["properties"]
    assert set(fields) == {field.alias for field in PowerVSSpec.model_fields.values()}
    defaults = {key: field["default"] for key, field in fields.items() if "default" in field}
    assert request(defaults) == request(None)
    for key, field in fields.items():
        for value in field.get("enum", ()):
            assert read({key: value}).block.model_dump(by_alias=True)[key] == value


def test_the_example_applies_and_is_destroyed(rig):
    pool = rig.load(ROOT / "examples/powervs.yaml")
    assert applied(rig, pool).ready == 3
    assert rig.destroy(pool).converged
    assert not rig.simulator.inventory()


def test_a_rendered_hypershift_bundle_runs_once_it_has_replicas(rig, tmp_path):
    path = tmp_path / "bundle.yaml"
    path.write_text(shared("manifests/powervs-bundle.yaml").read_text().replace("replicas: 0", "replicas: 2"))
    assert applied(rig, rig.load(path)).ready == 2
