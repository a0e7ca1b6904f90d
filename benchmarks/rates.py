"""How much of a platform's rate limit a run uses, on simulators that enforce the published one."""

from benchmarks.harness import POOLWRIGHT, cloud, example, table

_AZURE_BUCKET, _AZURE_REFILL = 200, 10
_PRISM_OPERATIONS = ("list vms", "get vms", "create vm", "power on", "delete vm")
_PRISM_LIMITS = {"X-Small": (2, 10, 5, 5, 5), "X-Large": (7, 25, 20, 15, 15)}


def _rows(name, simulated, machines, floors):
    for (work, verb), floor in zip((("create", "apply"), ("destroy", "destroy")), floors, strict=True):
        before = simulated.simulator.throttled
        run = simulated.run(POOLWRIGHT, verb, "-f", "pools.yaml", "--yes")
        shares = [f"{seconds:.1f} s: {floor / seconds:.0%}" for seconds in (run.busy, run.seconds)]
        yield [name, machines, work, f"{floor:.1f} s", *shares, simulated.simulator.throttled - before]


def _azure(machines):
    with cloud("azure", example("azure", machines)) as simulated:
        simulated.simulator.rate_limited = True
        floor = (machines - _AZURE_BUCKET) / _AZURE_REFILL
        yield from _rows("Azure", simulated, machines, (floor, floor))


def _nutanix(size, machines):
    limits = dict(zip(_PRISM_OPERATIONS, _PRISM_LIMITS[size], strict=True))
    create, power_on, delete = (machines / limits[name] for name in ("create vm", "power on", "delete vm"))
    with cloud("nutanix", example("nutanix", machines)) as simulated:
        simulated.simulator.rate_limits = limits
        yield from _rows(f"Nutanix, {size}", simulated, machines, (create + power_on, delete))


def rates():
    # Azure's bucket holds more than 100 writes, so it takes a larger pool to reach the limit.
    rows = [*_azure(400), *_nutanix("X-Small", 100), *_nutanix("X-Large", 100)]
    header = ["platform", "machines", "work", "writes at the limit", "first call to last", "whole process"]
    table("Under rate limits", [*header, "calls throttled"], rows)
