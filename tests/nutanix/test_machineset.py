import json
import os

import pytest

import poolwright
from poolwright.plugin import Bounds, InvalidManifest
from poolwright_nutanix._simulator.server import API_KEY
from tests.nutanix.builders import calls, converged, infrastructure, machine_set, named, secret, vms
from tests.support.shared import ROOT, shared

BOUND = "machine.openshift.io/cluster-api-autoscaler-node-group-{}-size"
RACK = {"name": "rack", "cluster": {"type": "Name", "name": "rack-1"}, "subnets": [named("net")]}


def test_labels_taints_and_strategy_are_read():
    machine = {"metadata": {"labels": {"a": "b"}}, "taints": [{"key": "k", "effect": "NoSchedule"}]}
    (pool,) = poolwright.load(machine_set(machine=machine, annotations={"poolwright/strategy": "OnDelete"}))
    assert (pool.cluster_name, pool.node_labels, pool.taints[0].key) == ("demo", {"a": "b"}, "k")
    assert pool.rollout.strategy == "OnDelete"


def test_an_autoscaler_outranks_annotations_which_outrank_replicas():
    annotated = machine_set(annotations={BOUND.format("min"): "1", BOUND.format("max"): "4"})
    target = {"kind": "MachineSet", "name": "workers"}
    spec = {"minReplicas": 0, "maxReplicas": 9, "scaleTargetRef": target}
    autoscaler = {"kind": "MachineAutoscaler", "metadata": {"name": "a"}, "spec": spec}
    elsewhere = autoscaler | {"metadata": {"name": "a", "namespace": "other"}}
    pools = [*poolwright.load(annotated, elsewhere), *poolwright.load(annotated, autoscaler)]
    assert [(pool.replicas, pool.autoscaling) for pool in pools] == [
        (None, Bounds(1, 4)),
        (None, Bounds(0, 9)),
    ]


def test_a_misspelled_autoscaler_does_not_leave_the_count_to_replicas():
    autoscaler = {"kind": "MachineAutoScaler", "metadata": {"name": "a"}}
    with pytest.raises(poolwright.InvalidManifest, match="did you mean MachineAutoscaler"):
        poolwright.load(machine_set(), autoscaler)


def test_another_providers_machine_set_is_no_pool():
    pools = poolwright.load(machine_set(), machine_set("aws", kind="AWSMachineProviderConfig", ami="x"))
    assert [pool.name for pool in pools] == ["workers"]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"spec": {"deletePolicy": "Oldest"}}, "deletePolicy"),
        ({"spec": {"minReadySeconds": 5}}, "minReadySeconds"),
        ({"machine": {"lifecycleHooks": {"preDrain": [{"name": "a"}]}}}, "lifecycleHooks"),
        ({"annotations": {BOUND.format("min"): "1"}}, "max-size.*required"),
        ({"image": None}, "image.*required"),
        ({"failureDomain": {"name": "rack"}}, "value.cluster.*failure domain rack"),
        ({"failureDomain": {"name": "rak"}}, "use one of rack"),
    ],
)
def test_what_cannot_take_effect_is_refused_by_name(changes, complaint):
    with pytest.raises(InvalidManifest, match=complaint):
        poolwright.load(machine_set(**changes), infrastructure(failureDomains=[RACK]))


def test_the_manifests_alone_give_address_ca_credentials_placement_and_user_data(rig):
    rig.sandboxed = False
    key = json.dumps([{"type": "api_key", "data": {"prismCentral": {"apiKey": API_KEY}}}])
    ca = {"ca-bundle.pem": rig.simulator.ca_file.read_text()}
    address = {"address": "127.0.0.1", "port": os.environ["NUTANIX_PORT"]}
    references = {"credentialsSecret": {"name": "login"}, "userDataSecret": {"name": "boot"}}
    pool = rig.load(
        machine_set(cluster=None, subnets=None, failureDomain={"name": "rack"}, **references),
        infrastructure("another", failureDomains=[RACK | {"cluster": named("wrong")}]),
        infrastructure(prismCentral=address, failureDomains=[RACK]),
        secret("login", credentials=key),
        secret("boot", userData="#cloud-config\n"),
        {"kind": "ConfigMap", "metadata": {"name": "kube-cloud-config"}, "data": ca},
    )
    for name in rig.simulator.environment():
        os.environ.pop(name, None)
    owned = rig.simulator.central.add("categories", key="kubernetes-io-cluster-demo", value="owned")
    converged(rig.apply(pool, user_data=None))
    (vm,) = vms(rig)
    assert rig.simulator.central.store["clusters"][vm["cluster"]["extId"]]["name"] == "rack-1"
    assert vm["categories"] == [{"extId": owned["extId"]}]
    assert rig.simulator.machines()[0].user_data == b"#cloud-config\n"
    assert calls(rig, "create vm")[0].headers["X-ntnx-api-key"] == API_KEY


@pytest.mark.parametrize("name", ["nutanix", "machineset"])
def test_the_examples_translate(name):
    assert len(poolwright.translate(*poolwright.load(ROOT / "examples" / f"{name}.yaml"))) == 3


def test_public_machine_sets_are_read_as_they_are(rig):
    assert converged(rig.apply(rig.load(shared("manifests/nutanix-machineset.yaml")))).ready == 3
    with pytest.raises(InvalidManifest, match="subnets"):
        poolwright.load(shared("manifests/refused-bare-machineset.yaml"))
