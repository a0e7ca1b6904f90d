"""An instance, as EC2 describes it, becomes a Machine."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zlib import crc32

from poolwright.plugin import Machine, Owner, State
from poolwright_aws._batches import names_in
from poolwright_aws._translate import tag_map

LISTED_STATES = {
    "pending": State.PENDING,
    "running": State.RUNNING,
    # Its pods may still be running, so it does not count as stopped yet.
    "stopping": State.PENDING,
    "stopped": State.STOPPED,
    "shutting-down": State.DELETING,
}
_NO_REVISION = "1unknown"
_HIGH_SLOTS = range(20_000, 100_000)


@dataclass(frozen=True, slots=True)
class Parts:
    """What is kept of an instance beside its Machine. Volumes and interfaces attached later are not ours."""

    token: str = ""
    root_volume: str = ""
    interface: str = ""
    vpc: str = ""


def is_dead(instance: Mapping[str, Any]) -> bool:
    return instance["State"]["Name"] in ("shutting-down", "terminated")


def reason_of(instance: Mapping[str, Any]) -> str:
    reason = instance.get("StateReason", {})
    code, message = reason.get("Code", ""), reason.get("Message", "")
    if code in ("", "pending"):
        return str(instance.get("StateTransitionReason", ""))
    return str(message if code in message else f"{code}: {message}")


def _stand_in_name(instance_id: str, owner: Owner) -> str:
    """An instance with damaged batch tags is still the pool's: an outdated one, in a slot of its own."""
    return str(owner.machine_name(_NO_REVISION, _HIGH_SLOTS[crc32(instance_id.encode()) % len(_HIGH_SLOTS)]))


def machine_from(instance: Mapping[str, Any], owner: Owner) -> Machine:
    instance_id, index = instance["InstanceId"], instance.get("AmiLaunchIndex", 0)
    tags = tag_map(instance.get("Tags", []))
    names = names_in(tags)
    state = LISTED_STATES.get(instance["State"]["Name"], State.PENDING)
    interfaces = instance.get("NetworkInterfaces", ())
    primary: Mapping[str, Any] = next(
        (each for each in interfaces if each.get("Attachment", {}).get("DeviceIndex") == 0), {}
    )
    volumes = {each["DeviceName"]: each.get("Ebs", {}) for each in instance.get("BlockDeviceMappings", ())}
    private_name = instance.get("PrivateDnsName", "")
    hostnames = (private_name, private_name.partition(".")[0], instance.get("PublicDnsName"))
    return Machine(
        name=names[index] if index < len(names) else _stand_in_name(instance_id, owner),
        id=instance_id,
        state=state,
        # LaunchTime moves at every start; the first interface was attached once.
        created=min(
            instance["LaunchTime"], primary.get("Attachment", {}).get("AttachTime", instance["LaunchTime"])
        ),
        tags=tags,
        reason="" if state is State.RUNNING else reason_of(instance),
        provider_id=f"aws:///{instance.get('Placement', {}).get('AvailabilityZone', '')}/{instance_id}",
        hostnames=tuple(dict.fromkeys(filter(None, hostnames))),
        addresses=tuple(dict.fromkeys(filter(None, _addresses(instance)))),
        native=Parts(
            token=instance.get("ClientToken", ""),
            root_volume=volumes.get(instance.get("RootDeviceName"), {}).get("VolumeId", ""),
            interface=primary.get("NetworkInterfaceId", ""),
            vpc=instance.get("VpcId", ""),
        ),
    )


def _addresses(instance: Mapping[str, Any]) -> Iterator[str | None]:
    yield instance.get("PrivateIpAddress")
    yield instance.get("PublicIpAddress")
    for interface in instance.get("NetworkInterfaces", ()):
        yield from (each.get("PrivateIpAddress") for each in interface.get("PrivateIpAddresses", ()))
        yield from (each.get("Ipv6Address") for each in interface.get("Ipv6Addresses", ()))


def unseen_siblings(machines: Sequence[Machine], since: datetime, known: Collection[str]) -> list[Machine]:
    """Stand in for the rest of each batch launched after `since`, which a listing may not show yet.

    Batches whose tokens are `known` were launched by this run, which was told what they hold.
    """
    taken = {machine.name for machine in machines}
    unseen = []
    for machine in machines:
        if machine.created > since and machine.native.token not in known:
            names = [name for name in names_in(machine.tags) if name not in taken]
            taken.update(names)
            unseen += [
                Machine(
                    name, "", State.PENDING, machine.created, machine.tags, "not listed yet", native=Parts()
                )
                for name in names
            ]
    return unseen
