"""The user-data Secret and the image cache, also with two runs at once."""

import copy
import threading

import pytest

from poolwright.plugin import InvalidRequest
from poolwright.testing import Fault
from tests.kubevirt.pools import CACHED, NAMESPACE, add, converged, documents, names, stored

IMAGE = "registry.invalid/own:1"
OWN_IMAGE = {"rootVolume": {"diskImage": {"containerDiskImage": IMAGE}, "cacheStrategy": {"type": "PVC"}}}


def caches(rig):
    return [name for name in names(rig, "datavolumes") if "-cache-" in name]


def test_the_names_and_labels_of_shared_objects_are_pinned(rig):
    converged(rig.apply(rig.load(*documents(OWN_IMAGE)), user_data="first"))
    assert names(rig, "secrets") + caches(rig) == [
        "workers-fhbfc5ia5vw4ahx-user-data-u2d7zyvz",
        "workers-fhbfc5ia5vw4ahx-cache-h3p6toxk",
    ]
    assert stored(rig, "secrets")[0]["metadata"]["labels"] == {
        "poolwright-owner": "fhbfc5ia",
        "poolwright-shared": "true",
    }


def test_a_clone_that_kept_the_labels_is_left_alone_with_its_secret(rig):
    pool = rig.load(*documents(replicas=1))
    converged(rig.apply(pool))
    clone = copy.deepcopy(stored(rig, "virtualmachines")[0])
    name = f"{clone['metadata']['name']}-clone"
    clone["metadata"] = {"name": name, "namespace": NAMESPACE, "labels": clone["metadata"]["labels"]}
    del clone["spec"]["dataVolumeTemplates"], clone["spec"]["template"]["spec"]["volumes"][0]
    rig.simulator.put("virtualmachines", clone)
    secrets = names(rig, "secrets")
    assert not rig.plan(pool).changes
    converged(rig.destroy(pool))
    assert names(rig, "virtualmachines") == [name] and names(rig, "secrets") == secrets


def test_destroy_spares_a_disk_s_backup_that_kept_the_marks(rig):
    pool = rig.load(*documents(replicas=1))
    converged(rig.apply(pool))
    backup = copy.deepcopy(stored(rig, "datavolumes")[0])
    kept = {key: backup["metadata"][key] for key in ("namespace", "labels", "annotations")}
    backup["metadata"] = kept | {"name": f"{backup['metadata']['name']}-backup"}
    rig.simulator.put("datavolumes", backup)
    converged(rig.destroy(pool))
    assert names(rig, "datavolumes") == [backup["metadata"]["name"]]


def test_a_patch_of_a_cluster_that_was_added_later_replaces_the_machines(rig, monkeypatch):
    monkeypatch.setenv("POOLWRIGHT_KUBEVIRT_NAMESPACE", NAMESPACE)
    unpatched = rig.load(*documents(replicas=1))
    converged(rig.apply(rig.load(documents(replicas=1)[1])))
    assert rig.plan(unpatched).summary.replace == 0
    patch = [add("/spec/template/spec/domain/cpu/dedicatedCpuPlacement", True)]
    assert rig.plan(rig.load(*documents(replicas=1, cluster_patch=patch))).summary.replace == 1


def test_a_secret_lives_exactly_as_long_as_a_vm_names_it(rig):
    converged(rig.apply(rig.load(*documents(replicas=2)), user_data="first"))
    first = names(rig, "secrets")
    converged(rig.apply(rig.load(*documents(replicas=3)), user_data="second"))
    assert [each.user_data for each in rig.simulator.machines()] == [b"first", b"first", b"second"]
    assert len(names(rig, "secrets")) == 2
    converged(rig.apply(rig.load(*documents(replicas=1)), user_data="third"))
    assert names(rig, "secrets") == first


def test_a_cache_outlives_a_rollout_that_keeps_its_image_and_no_other(rig):
    converged(rig.apply(rig.load(*documents(CACHED, replicas=2))))
    (cache,) = (
        each["metadata"] for each in stored(rig, "datavolumes") if "-cache-" in each["metadata"]["name"]
    )
    converged(rig.apply(rig.load(*documents(CACHED | {"compute": {"cores": 8}}))))
    assert rig.simulator.objects["datavolumes"][NAMESPACE, cache["name"]]["metadata"]["uid"] == cache["uid"]
    converged(rig.apply(rig.load(*documents(OWN_IMAGE))))
    assert len(caches(rig)) == 1 and caches(rig) != [cache["name"]]
    converged(rig.apply(rig.load(*documents())))
    assert not caches(rig)


def test_no_vm_is_made_or_deleted_while_the_cache_cannot_be_pulled(rig):
    converged(rig.apply(rig.load(*documents())))
    old = names(rig, "virtualmachines")
    rig.simulator.unpullable.add(f"docker://{IMAGE}")
    rolling = {"strategy": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    edited = rig.load(*documents(OWN_IMAGE, management={"upgradeType": "Replace", "replace": rolling}))
    assert rig.apply(edited, timeout=2).timed_out
    assert names(rig, "virtualmachines") == old
    assert any(f"cannot pull docker://{IMAGE}" in event.message for event in rig.events)
    rig.simulator.unpullable.clear()
    converged(rig.apply(edited))


def test_a_failed_import_is_reported_and_the_next_run_starts_afresh(rig):
    pool = rig.load(*documents(OWN_IMAGE))
    rig.simulator.corrupt.add(f"docker://{IMAGE}")
    with pytest.raises(InvalidRequest, match="failed: the image holds no disk"):
        rig.apply(pool)
    rig.simulator.corrupt.clear()
    converged(rig.apply(pool))


def test_a_secret_of_that_name_without_the_mark_is_neither_used_nor_changed(rig):
    pool = rig.load(*documents())
    converged(rig.apply(pool))
    (secret,) = stored(rig, "secrets")
    del secret["metadata"]["labels"]
    version = secret["metadata"]["resourceVersion"]
    with pytest.raises(InvalidRequest, match="lacks the label poolwright-owner"):
        rig.apply(rig.load(*documents(replicas=2)))
    converged(rig.destroy(pool))
    assert [each["metadata"]["resourceVersion"] for each in stored(rig, "secrets")] == [version]


def test_only_destroy_takes_a_disk_that_was_orphaned_from_its_vm(rig):
    (machine,) = converged(rig.apply(rig.load(*documents()))).machines
    del stored(rig, "datavolumes")[0]["metadata"]["ownerReferences"]
    rig.simulator.remove_machine(machine.id)
    empty = rig.load(*documents(replicas=0))
    converged(rig.apply(empty))
    assert names(rig, "datavolumes") == [f"{machine.name}-rhcos"]
    converged(rig.destroy(empty))
    assert not rig.simulator.inventory()


def killed_before_its_vm(rig):
    def intercept(call):
        if call.write and "virtualmachines" in call.operation:
            rig.kill()
            return Fault.FAIL
        return None

    rig.simulator.intercept = intercept
    assert not rig.apply(rig.load(*documents(CACHED))).converged
    rig.simulator.intercept = lambda call: None


def test_the_claim_of_a_killed_run_lasts_ten_minutes(rig):
    killed_before_its_vm(rig)
    empty = rig.load(*documents(CACHED, replicas=0))
    rig.clock.advance(590)
    converged(rig.apply(empty))
    assert len(rig.simulator.inventory()) == 2
    rig.clock.advance(10)
    converged(rig.apply(empty))
    assert not rig.simulator.inventory()


def test_destroy_waits_for_no_claim(rig):
    killed_before_its_vm(rig)
    converged(rig.destroy(rig.load(*documents(CACHED)), timeout=5))
    assert not rig.simulator.inventory()


def overlapped(rig, first, at, second):
    """Hold `first` at the first call that `at` picks, run `second` whole, and let `first` go on."""
    held = []
    # Waiting on a condition lets go of the simulator's lock, so the second run can be served.
    turn = threading.Condition(rig.simulator.lock)

    def run_second():
        try:
            held.append(second())
        finally:
            with turn:
                turn.notify()

    def intercept(call):
        if at(call):
            rig.simulator.intercept = lambda call: None
            threading.Thread(target=run_second).start()
            turn.wait(30)

    rig.simulator.intercept = intercept
    result = first()
    assert held, "the two runs did not overlap"
    return result, held[0]


def creates_a_vm(call):
    return call.operation.startswith("POST") and call.operation.endswith("virtualmachines")


def test_a_run_that_cleans_up_spares_what_another_is_about_to_use(rig):
    pool, empty = (rig.load(*documents(CACHED, replicas=count)) for count in (1, 0))
    for result in overlapped(rig, lambda: rig.apply(pool), creates_a_vm, lambda: rig.apply(empty)):
        converged(result)
    assert not [call for call in rig.simulator.calls if call.operation.startswith("DELETE")]


def test_what_a_destroy_takes_from_under_another_run_is_made_again(rig):
    pool = rig.load(*documents(CACHED))
    for result in overlapped(
        rig, lambda: rig.apply(pool, timeout=5), creates_a_vm, lambda: rig.destroy(pool)
    ):
        converged(result)
    assert sum(call.operation.startswith("DELETE") for call in rig.simulator.calls) == 2
    assert rig.simulator.machines()[0].user_data


def test_a_delete_that_was_decided_before_another_run_used_the_secret_has_no_effect(rig):
    pool, empty = (rig.load(*documents(replicas=count)) for count in (1, 0))
    rig.simulator.remove_machine(converged(rig.apply(pool)).machines[0].id)
    uid = stored(rig, "secrets")[0]["metadata"]["uid"]
    _, second = overlapped(
        rig, lambda: rig.reconcile(empty), lambda c: c.operation.startswith("DELETE"), lambda: rig.apply(pool)
    )
    converged(second)
    assert [each["metadata"]["uid"] for each in stored(rig, "secrets")] == [uid]


def test_a_vm_made_after_the_listing_keeps_its_secret(rig):
    pool, empty = (rig.load(*documents(replicas=count)) for count in (1, 0))
    overlapped(
        rig,
        lambda: rig.reconcile(empty),
        lambda c: "virtualmachines" not in c.operation,
        lambda: rig.apply(pool),
    )
    assert len(names(rig, "secrets")) == 1


def test_a_secret_that_could_not_be_made_again_at_once_is_made_while_the_vm_waits(rig):
    refusals = []

    def intercept(call):
        if creates_a_vm(call):
            rig.simulator.objects["secrets"].clear()
        elif call.operation.startswith("PATCH") and not refusals:
            refusals.append(call)
            return Fault.FAIL
        return None

    rig.simulator.intercept = intercept
    converged(rig.apply(rig.load(*documents()), timeout=5))
    assert refusals


def test_a_vm_that_lost_its_secret_says_so(rig):
    pool = rig.load(*documents())
    rig.simulator.boot_time = 1000
    rig.reconcile(pool)
    rig.clock.advance(121)
    assert rig.status(pool).machines[0].message == "Starting"
    rig.simulator.objects["secrets"].clear()
    assert "Secret is gone" in rig.status(pool).machines[0].message
