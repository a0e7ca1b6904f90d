"""Every field to its request, every refusal, and the revision."""

import pytest

import poolwright
from poolwright.plugin import InvalidManifest
from poolwright.testing.conformance import node_pool
from tests.kubevirt.pools import CACHED, EVERY_FIELD, NAMESPACE, add, instance_spec, load, requests


def volume(**persistent):
    return {"rootVolume": {"persistent": persistent}}


def image(reference):
    return {"rootVolume": {"diskImage": {"containerDiskImage": reference}}}


def test_a_pool_with_no_block_gets_the_defaults():
    pool = load()
    vm, secret = poolwright.translate(pool)
    name, owner = vm["metadata"]["name"], {"poolwright-owner": pool.owner.key}
    assert vm["spec"]["runStrategy"] == "Always"
    assert vm["spec"]["dataVolumeTemplates"] == [
        {
            "metadata": {
                "name": f"{name}-rhcos",
                "labels": {"hypershift.openshift.io/is-kubevirt-rhcos": "true", **owner},
                "annotations": {"poolwright-name": f"{name}-rhcos"},
            },
            "spec": {
                "source": {"registry": {"url": "docker://<boot image>", "pullMethod": "node"}},
                "storage": {"resources": {"requests": {"storage": "32Gi"}}},
            },
        }
    ]
    assert vm["spec"]["template"]["spec"] == {
        "domain": {
            "cpu": {"cores": 2},
            "memory": {"guest": "8Gi"},
            "resources": {},
            "devices": {
                "disks": [{"name": each, "disk": {"bus": "virtio"}} for each in ("rhcos", "cloudinitvolume")],
                "interfaces": [{"name": "default", "bridge": {}}],
                "networkInterfaceMultiqueue": True,
            },
        },
        "networks": [{"name": "default", "pod": {}}],
        "volumes": [
            {"name": "rhcos", "dataVolume": {"name": f"{name}-rhcos"}},
            {
                "name": "cloudinitvolume",
                "cloudInitConfigDrive": {"secretRef": {"name": secret["metadata"]["name"]}},
            },
        ],
        "evictionStrategy": "LiveMigrateIfPossible",
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": owner},
            }
        ],
    }
    annotations = vm["spec"]["template"]["metadata"]["annotations"]
    assert annotations["kubevirt.io/allow-pod-bridge-network-live-migration"] == ""
    assert "sockets" in annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"]
    assert secret["data"] == {"userdata": "<redacted>"}


def test_every_field_reaches_the_request():
    vm, cache, _ = requests(EVERY_FIELD)
    instance, disk = vm["spec"]["template"]["spec"], vm["spec"]["dataVolumeTemplates"][0]["spec"]
    devices = instance["domain"].pop("devices")
    resources = {"cpu": "6", "memory": "12Gi"}
    assert instance["domain"] == {"resources": {"requests": resources, "limits": resources}}
    assert instance["networks"] == [
        {"name": "iface1_net-vlan-10", "multus": {"networkName": "net/vlan.10"}},
        {"name": "iface2_storage", "multus": {"networkName": "storage"}},
    ]
    assert devices["interfaces"] == [{"name": each["name"], "bridge": {}} for each in instance["networks"]]
    assert "networkInterfaceMultiqueue" not in devices
    assert devices["hostDevices"] == [
        {"name": "hostdevice-1", "deviceName": "example.com/gpu"},
        {"name": "hostdevice-2", "deviceName": "example.com/gpu"},
        {"name": "hostdevice-3", "deviceName": "example.com/nic"},
    ]
    assert instance["nodeSelector"] == {"rack": "7"}
    assert disk["source"] == {"pvc": {"namespace": NAMESPACE, "name": cache["metadata"]["name"]}}
    assert disk["storage"] == {
        "resources": {"requests": {"storage": "100Gi"}},
        "storageClassName": "fast",
        "accessModes": ["ReadWriteMany", "ReadWriteOnce"],
        "volumeMode": "Block",
    }
    assert cache["spec"] == {
        "source": {"registry": {"url": "docker://registry.invalid/own:1", "pullMethod": "node"}},
        "storage": disk["storage"],
        "preallocation": True,
    }
    assert cache["metadata"]["annotations"] == {
        "cdi.kubevirt.io/storage.bind.immediate.requested": "true",
        "cdi.kubevirt.io/storage.deleteAfterCompletion": "false",
        "poolwright-name": cache["metadata"]["name"],
    }


def test_the_owner_is_a_label_and_the_other_marks_are_annotations():
    pool = load()
    vm, _ = poolwright.translate(pool)
    metadata = vm["metadata"]
    assert metadata["labels"] == vm["spec"]["template"]["metadata"]["labels"]
    assert metadata["labels"] == {
        "poolwright-owner": pool.owner.key,
        "hypershift.openshift.io/nodepool-name": "workers",
        "hypershift.openshift.io/infra-id": "demo-a1b2c",
        "cluster.x-k8s.io/cluster-name": "demo-a1b2c",
        "cluster.x-k8s.io/role": "worker",
        "kubevirt.io/vm": metadata["name"],
        "name": metadata["name"],
    }
    assert metadata["annotations"].pop("poolwright-fields")
    assert metadata["annotations"] == {
        "poolwright-cluster": "demo",
        "poolwright-pool": "workers",
        "poolwright-namespace": "clusters",
        "poolwright-infra-id": "demo-a1b2c",
    }


def test_a_portable_size_gives_cores_memory_and_disk():
    vm, cache, _ = requests(CACHED, size={"cores": 4, "memory": "16Gi", "rootDisk": "120Gi"})
    domain = vm["spec"]["template"]["spec"]["domain"]
    assert (domain["cpu"], domain["memory"]) == ({"cores": 4}, {"guest": "16Gi"})
    for disk in (vm["spec"]["dataVolumeTemplates"][0], cache):
        assert disk["spec"]["storage"]["resources"] == {"requests": {"storage": "120Gi"}}


def test_a_portable_size_goes_with_a_qos_class_and_with_the_blocks_disk():
    block = volume(size="50Gi") | {"compute": {"qosClass": "Guaranteed"}}
    spec = requests(block, size={"cores": 4, "memory": "16Gi"})[0]["spec"]
    assert spec["template"]["spec"]["domain"]["resources"]["limits"] == {"cpu": "4", "memory": "16Gi"}
    assert spec["dataVolumeTemplates"][0]["spec"]["storage"]["resources"]["requests"] == {"storage": "50Gi"}


def test_s390x_boots_its_own_image():
    stream = {"architectures": {"s390x": {"images": {"kubevirt": {"digest-ref": "z@sha256:1"}}}}}
    spec = poolwright.translate(load(arch="s390x"), boot_images=stream)[0]["spec"]
    assert spec["template"]["spec"]["architecture"] == "s390x"
    assert spec["dataVolumeTemplates"][0]["spec"]["source"]["registry"]["url"] == "docker://z@sha256:1"


def test_a_release_with_no_image_names_the_field_to_set():
    with pytest.raises(poolwright.InputError, match=r"kubevirt\.rootVolume\.diskImage\.containerDiskImage"):
        poolwright.translate(load(), boot_images={"architectures": {}})


def test_an_empty_storage_class_is_not_the_default_class():
    disk = requests(volume(storageClass=""))[0]["spec"]["dataVolumeTemplates"][0]
    assert disk["spec"]["storage"]["storageClassName"] == ""
    assert load(volume(storageClass="")).revision != load().revision


def test_a_pool_without_its_cluster_translates():
    (pool,) = poolwright.load(node_pool("KubeVirt", CACHED, replicas=2))
    found = poolwright.translate(pool)
    assert [each["kind"] for each in found] == ["VirtualMachine", "VirtualMachine", "DataVolume", "Secret"]
    assert {each["metadata"]["namespace"] for each in found} == {"<namespace>"}


@pytest.mark.parametrize(
    ("block", "options", "message"),
    [
        ({"compute": {"cores": 0}}, {}, "compute.cores is 0"),
        ({"compute": {"memory": 16}}, {}, "compute.memory is 16.*add a unit"),
        ({"compute": {"qosClass": "BestEffort"}}, {}, "qosClass.*Burstable"),
        ({"compute": {"cores": 2}}, {"size": {"cores": 2, "memory": "8Gi"}}, "cores.*spec.size"),
        (volume(size="9Gi"), {"size": {"cores": 2, "memory": "8Gi", "rootDisk": "9Gi"}}, "size.*spec.size"),
        (volume(accessModes=["ReadOnly"]), {}, r"accessModes\[0\].*root disk"),
        (volume(accessModes=["ReadWriteOncePod", "ReadWriteMany"]), {}, "accessModes.*keep it alone"),
        (image("https://example.com/disk.qcow2"), {}, "containerDiskImage.*not a container image"),
        ({"rootVolume": {"type": "Ephemeral"}}, {}, "rootVolume.type.*Persistent"),
        ({"attachDefaultNetwork": False}, {}, "attachDefaultNetwork.*additionalNetworks"),
        ({"additionalNetworks": [{"name": "a/b/c"}]}, {}, "namespace/name"),
        ({"additionalNetworks": [{"name": "a/b"}] * 21}, {}, "additionalNetworks.*at most 20"),
        ({"hostDevices": [{"deviceName": "gpu", "count": 2**31 - 1}]}, {}, "count.*256 or less"),
        ({"nodeSelector": {"rack": "a,b=c"}}, {}, "nodeSelector.rack"),
        ({"networkInterfaceMultiQueue": "Enable"}, {}, "did you mean networkInterfaceMultiqueue"),
        ({}, {"arch": "arm64"}, "amd64 or s390x"),
        ({}, {"settings": {"credentials": {"infraNamespace": "../x"}}}, "infraNamespace.*DNS label"),
    ],
)
def test_what_cannot_work_is_refused_by_name(block, options, message):
    with pytest.raises(InvalidManifest, match=message):
        load(block, **options)


def test_revisions_are_pinned():
    patch = [add("/spec/template/spec/priorityClassName", "high")]
    assert [load().revision, load(EVERY_FIELD).revision, load(patch=patch).revision] == [
        "1p6y5kks",
        "1hj5mskq",
        "1bowylok",
    ]


def test_spelled_out_defaults_replace_nothing():
    block = {
        "compute": {"cores": "2", "memory": "8192Mi", "qosClass": "Burstable"},
        "rootVolume": {
            "type": "Persistent",
            "persistent": {"size": 32 * 2**30, "accessModes": []},
            "diskImage": {"containerDiskImage": ""},
            "cacheStrategy": {"type": "None"},
        },
        "networkInterfaceMultiqueue": "Enable",
        "attachDefaultNetwork": True,
        "additionalNetworks": [],
        "nodeSelector": {},
        "hostDevices": [],
    }
    assert load(block, patch=[], cluster_patch=" ").revision == load().revision


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (image("docker://example.com/a:1"), image("example.com/a:1")),
        (
            volume(accessModes=["ReadWriteOnce", "ReadWriteMany"]),
            volume(accessModes=["ReadWriteMany", "ReadWriteOnce"]),
        ),
        (
            {"hostDevices": [{"deviceName": "a", "count": 2}, {"deviceName": "b", "count": 1}]},
            {"hostDevices": [{"deviceName": name} for name in "baa"]},
        ),
    ],
)
def test_two_spellings_have_one_revision(one, other):
    assert load(one).revision == load(other).revision


def test_each_field_has_its_own_revision():
    networks = [{"name": "a"}, {"name": "b"}]
    blocks = [
        {},
        *({"compute": {key: value}} for key, value in EVERY_FIELD["compute"].items()),
        *(volume(**{key: value}) for key, value in EVERY_FIELD["rootVolume"]["persistent"].items()),
        image("example.com/a:1"),
        CACHED,
        *({key: EVERY_FIELD[key]} for key in ("networkInterfaceMultiqueue", "nodeSelector", "hostDevices")),
        {"additionalNetworks": networks},
        {"additionalNetworks": networks[::-1]},
        {"additionalNetworks": networks, "attachDefaultNetwork": False},
    ]
    assert len({load(block).revision for block in blocks}) == len(blocks)


def test_look_alike_networks_get_different_interfaces():
    spec = instance_spec({"additionalNetworks": [{"name": "a/b.c"}, {"name": "a/b-c"}]})
    assert [each["name"] for each in spec["networks"]] == ["default", "iface1_a-b-c", "iface2_a-b-c"]
