import base64
import json

import jsonschema
import pytest

import poolwright
from poolwright.plugin import GIB, InputError, InvalidManifest, UserData
from poolwright_nutanix._description import describe, marks_in
from poolwright_nutanix._translate import stable_uuid
from poolwright_nutanix._user_data import LIMIT, LIMIT_BEFORE_HOSTNAME, with_hostname
from tests.nutanix.builders import SUBNET, calls, converged, named, pool
from tests.support.shared import shared

CONTAINER = "00000000-0000-4000-8000-0000000000cc"
FULL = {
    "bootType": "SecureBoot",
    "project": named("o'brien & sons"),
    "categories": [{"key": "Tier", "value": "a' or key eq 'b"}],
    "gpus": [{"type": "Name", "name": "Tesla T4"}, {"type": "DeviceID", "deviceID": 7}],
    "dataDisks": [
        {
            "diskSize": "50Gi",
            "storageConfig": {"diskMode": "Flash", "storageContainer": {"type": "uuid", "uuid": CONTAINER}},
        },
        {
            "diskSize": "1Gi",
            "deviceProperties": {"deviceType": "CDRom", "adapterType": "SATA", "deviceIndex": 1},
            "dataSource": named("tools+1 #'x'"),
        },
    ],
}
UNSIZED = dict.fromkeys(["vcpuSockets", "vcpusPerSocket", "memorySize", "systemDiskSize"])


def revision(**fields):
    return poolwright.load(pool(**fields))[0].revision


def test_every_field_reaches_the_request(rig):
    converged(rig.apply(rig.load(pool(**FULL))))
    (body,) = (request.json() for request in calls(rig, "create vm"))
    store = rig.simulator.central.store

    def image(drive):
        return store["images"][drive["backingInfo"]["dataSource"]["reference"]["imageExtId"]]["name"]

    assert store["clusters"][body["cluster"]["extId"]]["name"] == "element"
    assert store["projects"][body["project"]["extId"]]["name"] == "o'brien & sons"
    assert [store["categories"][each["extId"]]["value"] for each in body["categories"]] == ["a' or key eq 'b"]
    assert body["nics"] == [{"networkInfo": {"subnet": {"extId": SUBNET}}}]
    assert (body["numSockets"], body["numCoresPerSocket"], body["memorySizeBytes"]) == (4, 2, 16 * GIB)
    assert (body["machineType"], body["bootConfig"]["isSecureBootEnabled"]) == ("Q35", True)
    assert [(gpu["vendor"], gpu["deviceId"]) for gpu in body["gpus"]] == [("NVIDIA", 8757), ("NVIDIA", 7)]
    (system, data), (cd_rom,) = body["disks"], body["cdRoms"]
    assert (image(system), system["backingInfo"]["diskSizeBytes"]) == ("rhcos", 120 * GIB)
    assert data["diskAddress"] == {"busType": "SCSI", "index": 1}
    assert data["backingInfo"]["storageContainer"] == {"extId": CONTAINER}
    assert data["backingInfo"]["storageConfig"] == {"isFlashModeEnabled": True}
    assert (image(cd_rom), cd_rom["diskAddress"]) == ("tools+1 #'x'", {"busType": "SATA", "index": 1})
    (file,) = json.loads(rig.simulator.machines()[0].user_data)["storage"]["files"]
    assert (file["path"], file["contents"]["source"]) == ("/etc/hostname", f"data:,{body['name']}")
    assert (
        json.loads(base64.b64decode(body["guestCustomization"]["config"]["metadata"]))["hostname"]
        == body["name"]
    )


def test_what_is_sent_fits_the_published_schema(rig):
    definitions = json.loads(shared("specs/nutanix.schema.json").read_text())["definitions"]
    for manifest in (
        pool(**FULL),
        pool(image=None),
        pool(image=None, categories=FULL["categories"]),
        pool(image=None),
    ):
        converged(rig.apply(rig.load(manifest)))
    for operation, model in {
        "create vm": "ahv.config.Vm",
        "update vm": "ahv.config.Vm",
        "create image": "content.Image",
        "associate categories": "ahv.config.AssociateVmCategoriesParams",
        "disassociate categories": "ahv.config.DisassociateVmCategoriesParams",
    }.items():
        schema = {"definitions": definitions, "$ref": f"#/definitions/vmm.v4.{model}"}
        assert calls(rig, operation)
        for request in calls(rig, operation):
            jsonschema.Draft4Validator(schema).validate(request.json())


@pytest.mark.parametrize(
    ("boot_type", "config"), [("", "LegacyBoot"), ("Legacy", "LegacyBoot"), ("UEFI", "UefiBoot")]
)
def test_translate_shows_the_boot_type_and_hides_the_user_data(boot_type, config):
    (body,) = poolwright.translate(*poolwright.load(pool(bootType=boot_type)))
    assert body["bootConfig"]["$objectType"].endswith(config)
    assert not body["bootConfig"].get("isSecureBootEnabled")
    assert body["cluster"] == {"extId": "<id of cluster element>"}
    assert body["guestCustomization"]["config"]["cloudInitScript"]["value"] == "<redacted>"


@pytest.mark.parametrize(("root_disk", "gib"), [("40Gi", 40), (None, 120)])
def test_a_portable_size_gives_the_numbers(root_disk, gib):
    size = {"cores": 6, "memory": "8Gi", "rootDisk": root_disk}
    (body,) = poolwright.translate(*poolwright.load(pool(spec={"size": size}, **UNSIZED)))
    assert (body["numSockets"], body["numCoresPerSocket"], body["memorySizeBytes"]) == (6, 1, 8 * GIB)
    assert body["disks"][0]["backingInfo"]["diskSizeBytes"] == gib * GIB


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"memorySize": "1Gi"}, "memorySize.*2Gi or more"),
        ({"systemDiskSize": "19Gi"}, "systemDiskSize.*20Gi or more"),
        ({"vcpuSockets": None}, "vcpuSockets.*required"),
        ({"subnets": []}, "subnets.*required"),
        ({"cluster": {"type": "uuid", "name": "x"}}, "cluster.uuid.*required"),
        ({"image": {"type": "uuid", "uuid": "../vms"}}, "image.uuid.*not a UUID"),
        ({"categories": [{"key": "a/b", "value": "c"}]}, r"categories\[0\].key"),
        ({"failureDomain": {"name": "rack"}}, "failureDomain.name.*Infrastructure"),
        ({"gpus": [{"type": "Name", "name": "x", "deviceID": 1}]}, "deviceID.*no effect"),
        ({"dataDisks": [{"diskSize": "1Gi", "deviceProperties": {"deviceIndex": 0}}]}, "kept for the system"),
        ({"spec": {"size": {"cores": 2, "memory": "1Gi"}}, **UNSIZED}, "size.memory.*2Gi or more"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, complaint):
    with pytest.raises(InvalidManifest, match=complaint):
        poolwright.load(pool(**fields))


def test_stored_formats_do_not_change():
    assert (revision(), revision(**FULL)) == ("1ib5vypz", "16mbt7e6")
    assert stable_uuid("create", "a", "", 0) == "de47cac2-13df-536f-ab1d-49633e879c54"
    assert (
        describe({"poolwright-pool": "a b", "poolwright-owner": "k"})
        == "poolwright-owner=k\npoolwright-pool=a%20b"
    )


def test_spellings_defaults_categories_and_secrets_replace_nothing():
    assert revision() == revision(
        bootType="Legacy",
        memorySize="16384Mi",
        project={"type": ""},
        subnets=[{"type": "UUID", "uuid": SUBNET.upper()}],
        categories=FULL["categories"],
        credentialsSecret={"name": "other"},
        userDataSecret={"name": "other"},
    )
    assert revision(**FULL) == revision(**FULL | {key: FULL[key][::-1] for key in ("gpus", "dataDisks")})


def test_the_longest_marks_fit_a_description():
    marks = {f"poolwright-{key}": "x" * 253 for key in ("cluster", "pool", "infra-id", "fields", "tags")}
    description = describe(marks | {"poolwright-owner": "k"})
    assert len(description) <= 1000
    assert {"poolwright-owner", "poolwright-tags"} <= marks_in({"description": description}).keys()


def test_the_host_name_replaces_a_fixed_one_and_keeps_other_files():
    config = {
        "ignition": {"version": "3.2.0"},
        "storage": {"files": [{"path": "/etc/hostname"}, {"path": "/a"}]},
    }
    files = json.loads(with_hostname(UserData(json.dumps(config).encode()), "vm").content)["storage"]["files"]
    assert [(file["path"], file.get("overwrite")) for file in files] == [
        ("/a", None),
        ("/etc/hostname", True),
    ]
    assert with_hostname(UserData(b"#cloud-config\n"), "vm").content == b"#cloud-config\n"


def test_user_data_at_the_limit_has_room_for_the_host_name(rig):
    def padded(size):
        return '{"ignition":{"version":"3.2.0"},"x":"'.ljust(size - 2, "x") + '"}'

    loaded = rig.load(pool())
    with pytest.raises(InputError, match="user data"):
        rig.apply(loaded, user_data=padded(LIMIT_BEFORE_HOSTNAME + 1))
    assert not calls(rig, "create vm")
    converged(rig.apply(loaded, user_data=padded(LIMIT_BEFORE_HOSTNAME)))
    with pytest.raises(InputError, match="with /etc/hostname added"):
        with_hostname(UserData(padded(LIMIT).encode()), "vm")
