"""Lists, launches, tags and terminates a pool's EC2 instances."""

import builtins
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

from poolwright.plugin import (
    MARK_PREFIX,
    OWNER_MARK,
    BootImages,
    Context,
    Denied,
    Launch,
    Lookups,
    Machine,
    MachineProvider,
    Pool,
    ProviderError,
    State,
    TagChange,
    Transient,
    Waiting,
)
from poolwright_aws._batches import batches_of
from poolwright_aws._client import Ec2
from poolwright_aws._errors import NotFound, Protected
from poolwright_aws._instances import LISTED_STATES, machine_from, reason_of, unseen_siblings
from poolwright_aws._launcher import Launcher
from poolwright_aws._lookups import Finder
from poolwright_aws._translate import tag_list

Item = TypeVar("Item")
Failures = dict[str, ProviderError]

_MOST_IDS = 1000
_MOST_FILTER_VALUES = 200


class Ec2Provider(MachineProvider):
    updates_tags = True

    def __init__(self, pool: Pool, context: Context) -> None:
        super().__init__(pool, context)
        self._ec2 = Ec2.for_pool(pool, context)
        self._finder = Finder(pool, self._ec2, context)
        self._launcher = Launcher(self._ec2, context)
        self.lag, self.poll_interval = (5, 5) if self._ec2.live else (0, 0.25)

    def list(self) -> Sequence[Machine]:
        owner, since = self.pool.owner, self._lag_began()
        found = self._ec2.instances({f"tag:{OWNER_MARK}": [owner.key], "instance-state-name": LISTED_STATES})
        listed = (machine_from(each, owner) for each in found if each["State"]["Name"] != "terminated")
        machines = [machine for machine in listed if machine.tags.get(OWNER_MARK) == owner.key]
        return machines + (unseen_siblings(machines, since, self._launcher.launched) if self.lag else [])

    def look_up(self, images: BootImages) -> Lookups:
        return self._finder.look_up(images)

    def create(self, launches: Sequence[Launch]) -> Sequence[Machine | ProviderError]:
        batches = batches_of(launches)
        # moto's server is not safe for launches into one subnet side by side.
        workers = 5 if self._ec2.live else 1
        results = self.context.each(partial(self._launcher.launch, lag=self.lag), batches, workers)
        outcomes: dict[str, Machine | ProviderError] = {}
        for batch, result in zip(batches, results, strict=True):
            for name in map(str, batch.names):
                outcomes[name] = result if isinstance(result, ProviderError) else result[name]
        return [outcomes[launch.intent.name] for launch in launches]

    def update(self, changes: Sequence[TagChange]) -> Sequence[ProviderError | None]:
        failures: Failures = {}
        alike = defaultdict(builtins.list)
        for change in changes:
            machine = change.machine
            if machine.state is State.PENDING and not machine.native.root_volume:
                failures[machine.id] = Waiting("its root volume is not listed yet")
            else:
                alike[tuple(sorted(change.set.items())), tuple(sorted(change.remove))].append(machine)
        for (tags, remove), machines in alike.items():
            for chunk in _chunks(machines, _MOST_IDS // 2):
                failures |= _isolating(partial(self._retag, dict(tags), remove), chunk)
        return [_passing_if_unknown(failures.get(change.machine.id)) for change in changes]

    def delete(self, machines: Sequence[Machine]) -> Sequence[ProviderError | None]:
        failures: Failures = {"": Waiting("it is not listed yet")}
        for chunk in _chunks([machine for machine in machines if machine.id], _MOST_IDS):
            failures |= _isolating(self._terminate, chunk)
        since = self._lag_began()
        for machine in machines:
            if isinstance(failures.get(machine.id), NotFound) and not (self.lag and machine.created > since):
                del failures[machine.id]
        return [_passing_if_unknown(failures.get(machine.id)) for machine in machines]

    def explain(self, machines: Sequence[Machine]) -> Mapping[str, str]:
        reasons = {machine.id: machine.reason for machine in machines}
        for chunk in _chunks(builtins.list(filter(None, reasons)), _MOST_FILTER_VALUES):
            for instance in self._ec2.instances({"instance-id": chunk}):
                reasons[instance["InstanceId"]] = reason_of(instance)
        return reasons

    def inspect(self, machines: Sequence[Machine]) -> Sequence[Machine]:
        vpcs = {machine.native.vpc for machine in machines if machine.hostnames} - {""}
        try:
            domains = {vpc: self._finder.domains(vpc) for vpc in vpcs}
        except Denied:
            # Only a VPC with a domain of its own needs these permissions.
            return machines
        return [_with_domains(machine, domains.get(machine.native.vpc, ())) for machine in machines]

    def _lag_began(self) -> datetime:
        # EC2 rounds its times down to the second.
        return self.context.clock.now() - timedelta(seconds=self.lag + 1)

    def _terminate(self, machines: Sequence[Machine]) -> None:
        self._ec2.call("TerminateInstances", InstanceIds=[machine.id for machine in machines])

    def _retag(self, tags: Mapping[str, str], remove: Sequence[str], machines: Sequence[Machine]) -> None:
        """Do the instances last: their tags are what the next pass compares."""
        attached = [part for machine in machines for part in _attached(machine)]
        users_tags = {key: value for key, value in tags.items() if not key.startswith(MARK_PREFIX)}
        for resources, values in ((attached, users_tags), ([machine.id for machine in machines], tags)):
            # DeleteTags with no tags would delete them all.
            if resources and remove:
                self._ec2.call("DeleteTags", Resources=resources, Tags=[{"Key": key} for key in remove])
            if resources and values:
                self._ec2.call("CreateTags", Resources=resources, Tags=tag_list(values))


def _attached(machine: Machine) -> list[str]:
    return [part for part in (machine.native.root_volume, machine.native.interface) if part]


def _chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _isolating(call: Callable[[Sequence[Machine]], None], machines: Sequence[Machine]) -> Failures:
    """Make a call that one bad instance fails for all, and repeat it without those that EC2 objects to."""
    failures: Failures = {}
    queue = [machines]
    while queue:
        if not (group := queue.pop()):
            continue
        try:
            call(group)
        except (NotFound, Protected) as error:
            named = set(re.findall(r"\b[a-z]+-[0-9a-f]+\b", str(error)))
            blamed = {each.id for each in group if len(group) == 1 or named & {each.id, *_attached(each)}}
            failures |= dict.fromkeys(blamed, error)
            if blamed:
                queue.append([each for each in group if each.id not in blamed])
            else:
                queue += [group[: len(group) // 2], group[len(group) // 2 :]]
        except ProviderError as error:
            failures |= {each.id: error for each in group}
    return failures


def _passing_if_unknown(error: ProviderError | None) -> ProviderError | None:
    """An id that EC2 gave out and does not know is too new or just gone. A later listing settles which."""
    return Transient(str(error)) if isinstance(error, NotFound) else error


def _with_domains(machine: Machine, domains: Sequence[str]) -> Machine:
    hosts = [name for name in machine.hostnames if "." not in name]
    names = (*machine.hostnames, *(f"{host}.{domain}" for host in hosts for domain in domains))
    return replace(machine, hostnames=tuple(dict.fromkeys(names)))
