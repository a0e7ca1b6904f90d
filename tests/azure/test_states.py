from datetime import UTC, datetime, timedelta

import pytest

from poolwright.plugin import State
from poolwright_azure._states import machine_from

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("code", "age", "state"),
    [
        ("InternalExecutionError", timedelta(minutes=5), State.FAILED),
        ("ZonalAllocationFailed", timedelta(days=30), State.FAILED),
        ("AttachDiskWhileBeingDetached", timedelta(days=30), State.PENDING),
    ],
)
def test_a_failed_operation_with_no_power_state_condemns_only_a_vm_that_never_ran(code, age, state):
    properties = {"provisioningState": "Failed", "timeCreated": (NOW - age).isoformat()}
    vm = {
        "name": "a",
        "id": "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/a",
        "properties": properties,
    }
    assert machine_from(vm, {"statuses": [{"code": f"ProvisioningState/failed/{code}"}]}, NOW).state is state
