"""Launches a batch at most once, however often and by however many runs it is asked for."""

from poolwright.plugin import (
    OWNER_MARK,
    Context,
    Machine,
    OutOfCapacity,
    ProviderError,
    Transient,
    Waiting,
)
from poolwright_aws._batches import Batch
from poolwright_aws._client import Ec2, Json
from poolwright_aws._errors import TokenTerminated, TokenUsed
from poolwright_aws._instances import is_dead, machine_from
from poolwright_aws._translate import tag_list, tag_map

_MOST_CALLS = 100


class Launcher:
    """Tries a batch's client tokens in order, and passes one only when it has no live instance."""

    def __init__(self, ec2: Ec2, context: Context) -> None:
        self._ec2 = ec2
        self._context = context
        self._spent: set[str] = set()
        self.launched: set[str] = set()
        """The tokens of the batches that `launch` has reported."""

    def launch(self, batch: Batch, lag: float) -> dict[str, Machine | ProviderError]:
        """Return the outcome for each name, or raise if it is the same error for all."""
        attempt, shortage = 0, None
        for _ in range(_MOST_CALLS):
            while batch.token(attempt) in self._spent:
                attempt += 1
            try:
                instances = self._run(batch, attempt, accept_part=shortage is not None, lag=lag)
            except OutOfCapacity as error:
                if shortage or len(batch.names) == 1:
                    raise
                # The token stays: with another, a rerun could launch the whole batch beside this part.
                shortage = error
                continue
            if alive := [each for each in instances if not is_dead(each) and not _disowned(each, batch)]:
                return self._outcomes(batch, alive, shortage)
            self._spent.add(batch.token(attempt))
        raise Transient(f"RunInstances: {_MOST_CALLS} client tokens in a row were already spent")

    def _run(self, batch: Batch, attempt: int, accept_part: bool, lag: float) -> list[Json]:
        try:
            reply = self._ec2.call("RunInstances", **batch.request(attempt, accept_part))
        except TokenUsed as error:
            if isinstance(error, TokenTerminated) and len(batch.names) == 1:
                # Its one instance is dead for certain. The look-up spares a call for each later token.
                self._look_up(batch, batch.token(attempt))
                return []
            return self._earlier_launch(batch, batch.token(attempt), lag)
        if not reply.get("Instances"):
            raise Transient("RunInstances: the reply names no instance")
        if all(map(is_dead, reply["Instances"])):
            self._look_up(batch, batch.token(attempt))
        return list(reply["Instances"])

    def _earlier_launch(self, batch: Batch, token: str, lag: float) -> list[Json]:
        """Return what an earlier call with this token launched.

        An empty listing fits a launch of a second ago as well as one that is long gone. Only time tells
        them apart, and the wait cannot be left to the next pass, which may be another process's first.
        """
        instances = self._look_up(batch, token)
        if lag and len(instances) < len(batch.names):
            self._context.sleep(lag)
            instances = self._look_up(batch, token)
        return instances

    def _look_up(self, batch: Batch, token: str) -> list[Json]:
        # By tags, not by the client-token filter: moto lacks that, and this shows the other attempts too.
        by_token: dict[str, list[Json]] = {}
        for instance in self._ec2.instances({f"tag:{key}": [value] for key, value in batch.marks.items()}):
            by_token.setdefault(instance.get("ClientToken", ""), []).append(instance)
        self._spent.update(
            used
            for used, instances in by_token.items()
            if len(instances) == len(batch.names) and all(map(is_dead, instances))
        )
        return by_token.get(token, [])

    def _outcomes(
        self, batch: Batch, alive: list[Json], shortage: OutOfCapacity | None
    ) -> dict[str, Machine | ProviderError]:
        missing = shortage or Waiting("an earlier launch of its batch left it out; the next pass asks again")
        outcomes: dict[str, Machine | ProviderError] = dict.fromkeys(map(str, batch.names), missing)
        for instance in alive:
            # The reply to a launch need not show the tags yet.
            tags = instance.get("Tags") or tag_list(batch.tags)
            machine = machine_from(instance | {"Tags": tags}, batch.launch.intent.owner)
            outcomes[machine.name] = machine
            self.launched.add(machine.native.token)
        return outcomes


def _disowned(instance: Json, batch: Batch) -> bool:
    """Whether someone took the instance out of the pool, or out of its slot, by changing its marks."""
    tags = tag_map(instance.get("Tags", []))
    marks = batch.marks | {OWNER_MARK: batch.launch.intent.owner.key}
    return bool(tags) and not marks.items() <= tags.items()
