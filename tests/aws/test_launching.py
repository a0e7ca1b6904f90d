"""A batch is launched once, whatever became of earlier calls."""

import pytest

from poolwright.plugin import Machine, OutOfCapacity, State, Transient, Waiting
from poolwright.testing import Fault
from tests.aws.support import Process, console, fault_once, launch_calls, names, pool_document


@pytest.fixture
def pool(rig):
    return rig.load(pool_document())


def ids(results):
    return [result.id for result in results]


def attempts(rig):
    return [call["ClientToken"].rpartition("-")[2] for call in launch_calls(rig)]


def test_each_instance_gets_the_name_at_its_launch_index(rig, pool):
    process = Process(rig, pool)
    launches = process.launches([7, 2, 3])
    made = process.provider.create(launches)
    assert [machine.name for machine in made] == [launch.intent.name for launch in launches]
    assert {each.id: each.name for each in made} == {each.id: each.name for each in process.provider.list()}
    assert len(launch_calls(rig)) == 1


def test_a_rerun_after_a_lost_reply_gets_the_same_instances(rig, pool):
    rig.simulator.lag = 10
    fault_once(rig, "RunInstances", Fault.LOSE_REPLY)
    assert all(isinstance(result, Transient) for result in Process(rig, pool).create(range(3)))
    launched = {machine.id for machine in rig.simulator.machines()}
    assert set(ids(Process(rig, pool).create([2, 0, 1]))) == launched
    assert names(rig) == ["0", "1", "2"]


def test_new_user_data_waits_for_the_listing_and_finds_the_first_launch(rig, pool):
    rig.simulator.lag = 10
    first = Process(rig, pool).create(range(3))
    assert ids(Process(rig, pool).create(range(3), user_data=b"rotated token")) == ids(first)
    assert names(rig) == ["0", "1", "2"]


@pytest.mark.parametrize("replays_terminated", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_a_token_whose_instances_are_terminated_gives_way_to_the_next(rig, pool, count, replays_terminated):
    rig.simulator.fleet.replays_terminated = replays_terminated
    for _ in range(2):
        process = Process(rig, pool)
        process.provider.delete(process.create(range(count)))
    made = Process(rig, pool).create(range(count))
    assert set(ids(made)) == {machine.id for machine in rig.simulator.machines()}
    assert len(names(rig)) == count
    assert attempts(rig)[-1] == "2"


@pytest.mark.parametrize("count", [1, 2])
def test_one_look_up_passes_all_the_tokens_that_it_shows_spent(rig, pool, count):
    for _ in range(4):
        process = Process(rig, pool)
        process.provider.delete(process.create(range(count)))
    rig.simulator.calls.clear()
    Process(rig, pool).create(range(count))
    assert attempts(rig) == ["0", "4"]


def test_a_mismatched_token_whose_instances_left_the_listing_gives_way_within_one_pass(rig, pool):
    process = Process(rig, pool)
    process.provider.delete(process.create(range(3)))
    rig.clock.advance(7200)
    rig.simulator.lag = 10
    Process(rig, pool).create(range(3), user_data=b"rotated token")
    assert attempts(rig) == ["0", "0", "1"]
    assert names(rig) == ["0", "1", "2"]


@pytest.mark.parametrize("replays_terminated", [False, True])
def test_a_partly_terminated_batch_keeps_its_survivors(rig, pool, replays_terminated):
    rig.simulator.fleet.replays_terminated = replays_terminated
    rig.simulator.lag, rig.simulator.fail_late = 10, 1
    first = Process(rig, pool).create(range(3))
    dead, *survivors = Process(rig, pool).create(range(3))
    assert isinstance(dead, Waiting)
    assert ids(survivors) == ids(first[1:])
    assert names(rig) == ["1", "2"]


def test_part_of_a_batch_is_accepted_only_after_no_capacity(rig, pool):
    rig.simulator.capacity = 2
    results = Process(rig, pool).create(range(4))
    assert [type(result) for result in results] == [Machine, Machine, OutOfCapacity, OutOfCapacity]
    assert [(call["MinCount"], call["MaxCount"]) for call in launch_calls(rig)] == [("4", "4"), ("1", "4")]


def test_a_rerun_does_not_launch_a_whole_batch_beside_an_unlisted_part(rig, pool):
    rig.simulator.capacity, rig.simulator.lag = 2, 10
    Process(rig, pool).create(range(4))
    rig.simulator.capacity = None
    results = Process(rig, pool).create(range(4))
    assert [type(result) for result in results] == [Machine, Machine, Waiting, Waiting]
    assert names(rig) == ["0", "1"]


def test_part_of_a_batch_launches_even_if_the_refusal_spent_the_token(rig, pool):
    rig.simulator.fleet.failures_spend_tokens = True
    rig.simulator.capacity = 2
    Process(rig, pool).create(range(4))
    assert names(rig) == ["0", "1"]


def test_no_capacity_at_all_costs_two_calls(rig, pool):
    rig.simulator.capacity = 0
    assert all(isinstance(result, OutOfCapacity) for result in Process(rig, pool).create(range(4)))
    assert len(launch_calls(rig)) == 2


def test_an_instance_taken_out_of_the_pool_does_not_hold_its_token(rig, pool):
    [released] = Process(rig, pool).create([0])
    console(rig).call("DeleteTags", Resources=[released.id], Tags=[{"Key": "poolwright-owner"}])
    process = Process(rig, pool)
    [made] = process.create([0])
    assert ids(process.provider.list()) == [made.id] != [released.id]


def test_the_unlisted_part_of_a_fresh_batch_is_pending_until_the_lag_is_over(rig, pool):
    rig.simulator.lag = 10
    first = Process(rig, pool).create(range(3))
    rig.clock.advance(6)
    listed = sorted(Process(rig, pool).provider.list(), key=lambda machine: machine.name)
    assert [machine.name for machine in listed] == [machine.name for machine in first]
    assert [(each.id, each.state) for each in listed] == [
        ("", State.PENDING),
        (first[1].id, State.RUNNING),
        ("", State.PENDING),
    ]
    rig.simulator.remove_machine(first[2].id)
    rig.clock.advance(6)
    assert set(ids(Process(rig, pool).provider.list())) == set(ids(first[:2]))


def test_restarting_an_instance_does_not_make_its_batch_fresh(rig, pool):
    kept, lost = Process(rig, pool).create(range(2))
    rig.simulator.remove_machine(lost.id)
    rig.clock.advance(100)
    rig.simulator.lag = 10
    rig.simulator.fleet.lives[kept.id].instance.launch_time = rig.clock.now()
    assert ids(Process(rig, pool).provider.list()) == [kept.id]


def test_deleting_an_instance_that_is_too_new_to_be_known_is_not_a_success(rig, pool):
    process = Process(rig, pool)
    [old] = process.create([0])
    rig.simulator.lag = process.provider.lag = 10
    [new] = process.create([1])
    deleted, refused = process.provider.delete([old, new])
    assert deleted is None
    assert isinstance(refused, Transient)
    assert names(rig) == ["1"]


def test_an_instance_that_is_long_gone_does_not_spare_the_others(rig, pool):
    process = Process(rig, pool)
    made = process.create(range(3))
    rig.simulator.remove_machine(made[1].id)
    rig.clock.advance(7200)
    assert process.provider.delete(made) == [None, None, None]
    assert names(rig) == []
