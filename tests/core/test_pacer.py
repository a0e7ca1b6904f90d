import pytest

from poolwright.plugin import Context, Pacer, Throttled
from poolwright.testing import VirtualClock


@pytest.fixture
def clock():
    return VirtualClock()


def turns(pacer, clock, count):
    return [pacer.wait() or round(clock.monotonic(), 3) for _ in range(count)]


def test_a_burst_goes_at_once_and_the_rest_at_the_refill_rate(clock):
    assert turns(Pacer(Context(clock=clock), 2, 3), clock, 5) == [0, 0, 0, 0.5, 1]


@pytest.mark.parametrize(("rate", "expected"), [(10, [0.1, 0.2]), (1, [1, 2]), (float("inf"), [0, 0])])
def test_a_call_made_before_the_limit_was_known_counts_at_the_new_rate(clock, rate, expected):
    pacer = Pacer(Context(clock=clock), 2)
    pacer.wait()
    pacer.set_limit(rate, 1)
    assert turns(pacer, clock, 2) == expected


def test_the_platform_s_count_can_lower_what_is_left_but_not_raise_it(clock):
    pacer = Pacer(Context(clock=clock), 1, 10)
    pacer.set_remaining(2)
    pacer.set_remaining(9)
    assert turns(pacer, clock, 4) == [0, 0, 1, 2]


def test_a_call_whose_turn_falls_within_a_hold_does_not_crowd_the_next(clock):
    pacer = Pacer(Context(clock=clock), 1)
    pacer.wait()

    def throttled_meanwhile(seconds, wake):
        del clock.sleep
        pacer.hold(5)
        clock.advance(seconds)

    clock.sleep = throttled_meanwhile
    assert turns(pacer, clock, 2) == [5, 6]


def test_no_wait_outlasts_the_run(clock):
    pacer = Pacer(Context(clock=clock, timeout=3))
    pacer.hold(600)
    with pytest.raises(Throttled, match="the run ended"):
        pacer.wait()
    assert clock.monotonic() == 3
