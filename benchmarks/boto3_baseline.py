"""The limit: a hand-written script that makes the fewest calls, and one listing after a change."""

import sys

import boto3

action, count, image, subnet = sys.argv[1:]
ec2 = boto3.client("ec2")


def members():
    filters = [
        {"Name": "tag:pool", "Values": ["baseline"]},
        {"Name": "instance-state-name", "Values": ["pending", "running"]},
    ]
    reservations = ec2.describe_instances(Filters=filters)["Reservations"]
    return [instance["InstanceId"] for each in reservations for instance in each["Instances"]]


found = members()
if action == "destroy":
    ec2.terminate_instances(InstanceIds=found)
    assert not members()
elif missing := int(count) - len(found):
    ec2.run_instances(
        ImageId=image,
        InstanceType="m5.large",
        SubnetId=subnet,
        MinCount=missing,
        MaxCount=missing,
        TagSpecifications=[{"ResourceType": "instance", "Tags": [{"Key": "pool", "Value": "baseline"}]}],
    )
    assert len(members()) == int(count)
