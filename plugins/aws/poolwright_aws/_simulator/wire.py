"""EC2's XML for instances and errors. moto's serializer takes 10 ms an instance, and omits settings."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import uuid4
from xml.sax.saxutils import escape

from moto.core.utils import get_service_model

from poolwright.testing import Reject, Response

XML = {"Content-Type": "text/xml;charset=UTF-8"}


def refusal(status: int, code: str, message: str) -> Reject:
    error = f"<Errors><Error><Code>{code}</Code><Message>{escape(message)}</Message></Error></Errors>"
    return Reject(
        Response(status, f"<Response>{error}<RequestID>{uuid4()}</RequestID></Response>".encode(), XML)
    )


def reply(operation: str, result: Mapping[str, Any]) -> str:
    """Serialize a result, given as boto3 would return it, by the names in botocore's model."""
    shape = get_service_model("ec2").operation_model(operation).output_shape
    namespace = "http://ec2.amazonaws.com/doc/2016-11-15/"
    body = f"<requestId>{uuid4()}</requestId>{_content(shape, result)}"
    return f'<{operation}Response xmlns="{namespace}">{body}</{operation}Response>'


def _content(shape: Any, value: Any) -> str:
    if shape.type_name == "structure":
        members = shape.members
        known = ((key, item) for key, item in value.items() if item is not None and key in members)
        return "".join(_element(members[key], key, item) for key, item in known)
    if shape.type_name == "list":
        return "".join(_element(shape.member, "item", item) for item in value)
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%S}.000Z"
    return str(value).lower() if isinstance(value, bool) else escape(str(value))


def _element(shape: Any, default_name: str, value: Any) -> str:
    name = shape.serialization.get("name", default_name)
    return f"<{name}>{_content(shape, value)}</{name}>"


def state_of(instance: Any) -> dict[str, Any]:
    return {"Code": instance.state_code, "Name": instance.state}


def describe(instance: Any, request: Mapping[str, Any]) -> dict[str, Any]:
    """Describe an instance, given the request that launched it."""
    reason, metadata = instance.state_reason, instance.metadata_options
    reservation = request.get("CapacityReservationSpecification", {})
    tags = instance.ec2_backend.tags.get(instance.id, {})
    description = {
        "InstanceId": instance.id,
        "ImageId": instance.image_id,
        "InstanceType": instance.instance_type,
        "Architecture": instance.architecture,
        "Platform": instance.platform,
        "KeyName": instance.key_name,
        "AmiLaunchIndex": instance.ami_launch_index,
        "ClientToken": request.get("ClientToken", ""),
        "LaunchTime": instance.launch_time,
        "State": state_of(instance),
        "StateReason": {"Code": reason.code, "Message": reason.message} if reason.code else None,
        "StateTransitionReason": instance.state_transition_reason,
        "Placement": {"Tenancy": "default", "AvailabilityZone": instance.availability_zone}
        | request.get("Placement", {}),
        "InstanceLifecycle": request.get("InstanceMarketOptions", {}).get("MarketType"),
        "CapacityReservationId": reservation.get("CapacityReservationTarget", {}).get(
            "CapacityReservationId"
        ),
        "CapacityReservationSpecification": reservation or {"CapacityReservationPreference": "open"},
        "MetadataOptions": {
            "State": "applied",
            "HttpTokens": metadata.http_tokens,
            "HttpEndpoint": metadata.http_endpoint,
            "HttpPutResponseHopLimit": metadata.http_put_response_hop_limit,
            "InstanceMetadataTags": metadata.instance_metadata_tags,
        },
        "Monitoring": instance.monitoring,
        "EbsOptimized": instance.ebs_optimized,
        "VirtualizationType": instance.virtualization_type,
        "RootDeviceName": instance.root_device_name,
        "RootDeviceType": instance.root_device_type,
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()] or None,
        "PrivateDnsName": "",
        "PublicDnsName": "",
        "SecurityGroups": [],
        "NetworkInterfaces": [],
        "BlockDeviceMappings": [],
    }
    return description if instance.state == "terminated" else description | _attachments(instance)


def _attachments(instance: Any) -> dict[str, Any]:
    interfaces = [_interface(interface) for interface in instance.nics.values()]
    return {
        "IamInstanceProfile": instance.iam_instance_profile,
        "VpcId": instance.vpc_id,
        "SubnetId": instance.subnet_id,
        "PrivateIpAddress": instance.private_ip,
        "PrivateDnsName": instance.private_dns_name,
        "PublicIpAddress": instance.public_ip,
        "PublicDnsName": instance.public_dns_name or "",
        "SourceDestCheck": instance.source_dest_check,
        "SecurityGroups": interfaces[0]["Groups"],
        "NetworkInterfaces": interfaces,
        "BlockDeviceMappings": [
            {
                "DeviceName": name,
                "Ebs": {
                    "VolumeId": device.volume_id,
                    "Status": "attached",
                    "DeleteOnTermination": device.delete_on_termination,
                },
            }
            for name, device in instance.block_device_mapping.items()
        ],
    }


def _interface(interface: Any) -> dict[str, Any]:
    return {
        "NetworkInterfaceId": interface.id,
        "SubnetId": interface.subnet.id,
        "VpcId": interface.subnet.vpc_id,
        "Status": interface.status,
        "MacAddress": interface.mac_address,
        "PrivateIpAddress": interface.private_ip_address,
        "PrivateIpAddresses": interface.private_ip_addresses,
        "Groups": [{"GroupId": group.id, "GroupName": group.name} for group in interface.group_set],
        "Attachment": {
            "AttachmentId": interface.attachment_id,
            "AttachTime": interface.attach_time,
            "DeviceIndex": interface.device_index,
            "DeleteOnTermination": interface.delete_on_termination,
            "Status": "attached",
        },
    }
