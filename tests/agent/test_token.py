import base64
import json

import pytest

from poolwright.plugin import InputError, InvalidRequest
from tests.agent.pools import claimed, converged, documents, rack, stub


def secrets(rig):
    return list(rig.simulator.objects["secrets"].values())


def tokens(rig):
    return [base64.b64decode(secret["data"]["ignition-token"]).decode() for secret in secrets(rig)]


def merging(*entries):
    return json.dumps({"ignition": {"config": {"merge": entries}}})


def test_the_token_is_in_a_watched_secret_before_the_claim_and_not_on_the_agent(rig):
    converged(rig.apply(rig.load(*documents(replicas=1)), user_data=stub("first-token")))
    assert [call.request.method for call in rig.simulator.calls if call.write] == ["POST", "PATCH"]
    assert secrets(rig)[0]["metadata"]["labels"]["agent-install.openshift.io/watch"] == "true"
    assert rig.simulator.machines()[0].user_data == b"first-token"
    assert "first-token" not in json.dumps(claimed(rig))


def test_a_rotated_token_replaces_nothing_and_reaches_the_next_host(rig):
    pool = rig.load(*documents(replicas=1))
    converged(rig.apply(pool, user_data=stub("first-token")))
    assert not rig.plan(pool, user_data=stub("second-token")).changes
    converged(rig.apply(rig.load(*documents(replicas=2)), user_data=stub("second-token")))
    assert {each.user_data for each in rig.simulator.machines()} == {b"first-token", b"second-token"}
    assert tokens(rig) == ["second-token"]


def test_a_revision_keeps_its_secret_until_its_last_host_has_gone(rig):
    on_delete = {"upgradeType": "Replace", "replace": {"strategy": "OnDelete"}}
    converged(rig.apply(rig.load(*documents(replicas=1)), user_data=stub("old-token")))
    mixed = rig.load(*documents(rack("a"), replicas=2, management=on_delete))
    converged(rig.apply(mixed, user_data=stub("new-token")))
    assert tokens(rig) == ["old-token", "new-token"]
    converged(rig.apply(rig.load(*documents(rack("a"), replicas=2)), user_data=stub("new-token")))
    assert tokens(rig) == ["new-token"]


def test_a_secret_without_the_mark_is_neither_overwritten_nor_deleted(rig):
    converged(rig.apply(rig.load(*documents(replicas=1)), user_data=stub("their-token")))
    secrets(rig)[0]["metadata"]["labels"] = {}
    pool = rig.load(*documents(replicas=2))
    with pytest.raises(InvalidRequest, match="left alone"):
        rig.apply(pool)
    converged(rig.destroy(pool))
    assert tokens(rig) == ["their-token"]


def test_the_empty_sections_that_hypershift_writes_are_accepted(rig):
    user_data = stub(passwd={}, storage={"files": []}, systemd={})
    converged(rig.apply(rig.load(*documents(replicas=1)), user_data=user_data))


@pytest.mark.parametrize(
    ("user_data", "fault"),
    [
        ("#cloud-config\npassword: hunter2", "is not an ignition stub"),
        ('["hunter2"]', "is not an ignition stub"),
        (merging({"source": ["hunter2"]}), "is not an ignition stub"),
        (merging(), "has 0 entries"),
        (merging({"source": "https://a.invalid/hunter2"}, {}), "has 2 entries"),
        (merging({"source": "https://a.invalid/hunter2"}), "has no bearer token"),
        (stub(headers={"Authorization": "Basic hunter2"}), "has no bearer token"),
        (stub("hunter2", source="https://a.invalid/"), "is not a URL"),
        (stub(source="data:,text/hunter2"), "is not a URL"),
        (stub(storage={"files": [{"path": "/hunter2"}]}), "has a storage section"),
    ],
)
def test_user_data_that_cannot_be_passed_on_is_refused_unquoted_before_any_write(rig, user_data, fault):
    with pytest.raises(InputError, match=fault) as raised:
        rig.apply(rig.load(*documents()), user_data=user_data)
    assert "hunter2" not in str(raised.value)
    assert not rig.simulator.inventory()
