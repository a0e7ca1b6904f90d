"""What moto does not keep about instances: their client tokens, and their progress through time."""

from dataclasses import dataclass
from typing import Any

from moto.ec2.models.instances import InstanceState, StateReason

from poolwright.testing import Simulator

_TERMINATED_ARE_LISTED_FOR = 3600


@dataclass
class Life:
    instance: Any
    request: dict[str, Any]
    visible_at: float
    changes_at: float
    """When it leaves the state pending or shutting-down; once terminated, when it leaves the listings."""
    doomed: bool


@dataclass(frozen=True)
class TokenUse:
    request: dict[str, Any]
    reservation: Any
    """None if the call failed."""


class Fleet:
    def __init__(self, knobs: Simulator) -> None:
        self.knobs = knobs
        self.lives: dict[str, Life] = {}
        self.tokens: dict[tuple[str, str], TokenUse] = {}
        """By zone and token."""
        self.replays_terminated = False
        """Answer a spent token with its terminated instances, as EC2 once did, and not with an error."""
        self.failures_spend_tokens = False
        """Hold a token to the parameters of a call that found no capacity."""

    def instances(self) -> list[Any]:
        return [life.instance for life in self.lives.values() if life.instance.state != "terminated"]

    def room(self, wanted: int) -> int:
        capacity = self.knobs.capacity
        return wanted if capacity is None else min(wanted, capacity - len(self.instances()))

    def is_listed(self, instance_id: str) -> bool:
        life, now = self.lives.get(instance_id), self.knobs.clock.monotonic()
        if life is None:
            return True
        return life.visible_at <= now and not (life.instance.state == "terminated" and life.changes_at <= now)

    def begin(self, instance: Any, request: dict[str, Any]) -> None:
        knobs, now = self.knobs, self.knobs.clock.monotonic()
        instance.launch_time = instance.nics[0].attach_time = knobs.clock.now()
        instance._state = InstanceState("pending", 0)
        # A batch does not reach the listings all at once.
        lag = knobs.lag / 2 if instance.ami_launch_index == 1 else knobs.lag
        self.lives[instance.id] = Life(
            instance, request, now + lag, now + knobs.boot_time, knobs.fail_late > 0
        )
        knobs.fail_late = max(0, knobs.fail_late - 1)

    def shut_down(self, instance: Any) -> None:
        if instance.state in ("shutting-down", "terminated"):
            return
        if life := self.lives.get(instance.id):
            instance._state = InstanceState("shutting-down", 32)
            life.changes_at = self.knobs.clock.monotonic() + self.knobs.delete_time
        else:
            instance.terminate()

    def end(self, life: Life) -> None:
        if life.instance.state != "terminated":
            life.instance.terminate()
            life.changes_at = min(life.changes_at, self.knobs.clock.monotonic()) + _TERMINATED_ARE_LISTED_FOR

    def catch_up(self) -> None:
        now = self.knobs.clock.monotonic()
        for life in self.lives.values():
            state = life.instance.state if life.changes_at <= now else ""
            if state == "shutting-down":
                self.end(life)
            elif state == "pending" and life.doomed:
                self.end(life)
                code = "Server.InternalError"
                life.instance.state_reason = StateReason(f"{code}: {self.knobs.LATE_FAILURE}", code)
            elif state == "pending":
                life.instance._state = InstanceState("running", 16)
