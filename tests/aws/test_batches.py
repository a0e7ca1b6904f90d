from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poolwright.plugin import Launch, MachineName, Owner
from poolwright_aws._batches import SLOTS_MARK, STEM_MARK, batches_of, names_in

OWNER = Owner("demo", "workers", "clusters", "demo-x1")
STEM = OWNER.name("1aaaaaaa")


def batches(slots, request=lambda ordinal: {}):
    def launch(ordinal, generation):
        name = str(MachineName(STEM, "1aaaaaaa", ordinal, generation))
        return Launch(SimpleNamespace(name=name, marks={"poolwright-owner": OWNER.key}), request(ordinal))

    return batches_of([launch(*slot) for slot in slots])


def test_the_marks_and_the_token_are_a_stored_format():
    [batch] = batches([(8, "b"), (0, ""), (1, ""), (2, ""), (5, ""), (7, "b")])
    assert batch.marks == {
        "poolwright-stem": "workers-fhbfc5iax2hgahx-1aaaaaaa",
        "poolwright-slots": "0-2+5+7-8b",
    }
    assert batch.token(3) == "qiap27mjsmj7vrbplp6m5hsbg3bg2csy4lnxlx7n-3"


@given(st.dictionaries(st.integers(0, 20_000), st.sampled_from(["", "", "b", "z"]), max_size=150))
def test_any_slots_fit_in_tags_and_read_back(slots):
    made = batches(slots.items())
    assert all(len(batch.marks[SLOTS_MARK]) <= 256 for batch in made)
    read = [name for batch in made for name in names_in(batch.marks)]
    assert read == [f"{STEM}-{ordinal}{generation}" for ordinal, generation in sorted(slots.items())]


def test_a_batch_holds_a_hundred():
    made = batches((ordinal, "") for ordinal in range(250))
    assert [batch.marks[SLOTS_MARK] for batch in made] == ["0-99", "100-199", "200-249"]


def test_slots_too_scattered_for_one_tag_take_more_batches():
    made = batches((ordinal, "") for ordinal in range(10_000, 10_200, 2))
    assert [len(batch.names) for batch in made] == [42, 42, 16]


def test_only_equal_requests_share_a_batch():
    made = batches(
        [(ordinal, "") for ordinal in range(5)], lambda ordinal: {"EbsOptimized": ordinal % 2 == 1}
    )
    assert [(each.marks[SLOTS_MARK], each.request()["EbsOptimized"]) for each in made] == [
        ("0+2+4", False),
        ("1+3", True),
    ]


def test_a_policy_can_rename_instances_but_not_unmark_them():
    amended = [{"Key": "Name", "Value": "chosen"}, {"Key": SLOTS_MARK, "Value": "9"}]
    [batch] = batches(
        [(0, "")], lambda _: {"TagSpecifications": [{"ResourceType": "instance", "Tags": amended}]}
    )
    assert batch.tags == {"Name": "chosen", STEM_MARK: STEM, SLOTS_MARK: "0", "poolwright-owner": OWNER.key}


@pytest.mark.parametrize("slots", ["", "x", "3-1", "0-99999", "0-60+100-160", "1++2", "1a"])
def test_damaged_slots_name_nothing(slots):
    assert names_in({STEM_MARK: STEM, SLOTS_MARK: slots}) == ()
