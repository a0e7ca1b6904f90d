"""An intent becomes the arguments of RunInstances. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from poolwright.plugin import GIB, OWNER_MARK, BootImages, Lookups, MachineIntent, Pool
from poolwright_aws._cluster import default_profile, http_tokens, wants_public_ips, worker_group
from poolwright_aws._fields import DEFAULT_VOLUME_TYPE, Placement, Volume

DEFAULT_VOLUME_GIB = 16
EC2_ARCHITECTURES = {"amd64": "x86_64", "arm64": "arm64"}

_PREFERENCES = {"Open": "open", "None": "none", "CapacityReservationsOnly": "capacity-reservations-only"}


@dataclass(frozen=True, kw_only=True)
class AwsLookups(Lookups):
    instance_type: str
    subnet_id: str
    group_ids: tuple[str, ...]
    root_device: str
    snapshot_gib: int = 0
    lasting_devices: tuple[tuple[str, int | None], ...] = ()
    """The image's other volumes that would outlive an instance, with their sizes."""


def release_ami(pool: Pool, images: BootImages, region: str) -> str:
    windows = pool.block.image_type == "Windows"
    path = ("rhel-coreos-extensions", "aws-winli") if windows else ("images", "aws")
    return str(images.get(*path, "regions", region, "image", instead=f"{pool.block_path}.ami"))


def root_volume_gib(pool: Pool) -> int | None:
    """Return the size that the pool asks for, if it asks."""
    if pool.size and pool.size.root_disk:
        return -(-pool.size.root_disk // GIB)
    volume: Volume | None = pool.block.root_volume
    return volume.size if volume else None


def tag_list(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tag_map(tags: list[dict[str, str]]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in tags}


def run_instances_request(intent: MachineIntent, lookups: Lookups) -> dict[str, Any]:
    """Describe one machine without naming it, so that a pool's requests are equal and share a call."""
    assert isinstance(lookups, AwsLookups)
    pool = intent.pool
    profile = intent.block.instance_profile or default_profile(pool)
    attached_tags = {**intent.tags, OWNER_MARK: intent.owner.key}
    return _present(
        ImageId=intent.boot_image or lookups.boot_image,
        InstanceType=lookups.instance_type,
        MinCount=1,
        MaxCount=1,
        IamInstanceProfile=_present(Name=profile),
        NetworkInterfaces=[_interface(pool, lookups)],
        BlockDeviceMappings=[
            {"DeviceName": lookups.root_device, "Ebs": _root_volume(pool, lookups)},
            *(
                {"DeviceName": name, "Ebs": _present(VolumeSize=size, DeleteOnTermination=True)}
                for name, size in lookups.lasting_devices
            ),
        ],
        MetadataOptions={
            "HttpTokens": http_tokens(pool),
            "HttpEndpoint": "enabled",
            "HttpPutResponseHopLimit": 2,
            "InstanceMetadataTags": "disabled",
        },
        **_placement(intent.block.placement),
        UserData=_text_if_possible(intent.user_data.content),
        TagSpecifications=[
            {"ResourceType": "instance", "Tags": tag_list({**intent.tags, **intent.marks})},
            {"ResourceType": "volume", "Tags": tag_list(attached_tags)},
            {"ResourceType": "network-interface", "Tags": tag_list(attached_tags)},
        ],
    )


def _present(**parameters: Any) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value}


def _text_if_possible(content: bytes) -> str | bytes:
    # botocore does the base64 encoding, of text and of bytes alike.
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def _interface(pool: Pool, lookups: AwsLookups) -> dict[str, Any]:
    groups = dict.fromkeys(filter(None, (*lookups.group_ids, worker_group(pool))))
    return {"DeviceIndex": 0} | _present(
        SubnetId=lookups.subnet_id,
        Groups=list(groups),
        AssociatePublicIpAddress=wants_public_ips(pool),
        DeleteOnTermination=True,
    )


def _root_volume(pool: Pool, lookups: AwsLookups) -> dict[str, Any]:
    size = root_volume_gib(pool)
    if size is None:
        return {"VolumeSize": max(DEFAULT_VOLUME_GIB, lookups.snapshot_gib), "DeleteOnTermination": True}
    volume = pool.block.root_volume or Volume()
    return _present(
        VolumeSize=size,
        VolumeType=volume.type or DEFAULT_VOLUME_TYPE,
        Iops=volume.iops,
        Encrypted=volume.encrypted or bool(volume.encryption_key),
        KmsKeyId=volume.encryption_key,
        DeleteOnTermination=True,
    )


def _placement(placement: Placement) -> dict[str, Any]:
    spot = _present(
        SpotInstanceType="one-time", InstanceInterruptionBehavior="terminate", MaxPrice=placement.max_price
    )
    markets = {
        "Spot": {"MarketType": "spot", "SpotOptions": spot},
        "CapacityBlocks": {"MarketType": "capacity-block"},
    }
    return {
        "Placement": _present(Tenancy=placement.tenancy),
        "InstanceMarketOptions": markets.get(placement.market),
        "CapacityReservationSpecification": _present(
            CapacityReservationPreference=_PREFERENCES.get(placement.reservation.preference),
            CapacityReservationTarget=_present(CapacityReservationId=placement.reservation.id),
        ),
    }
