from poolwright.plugin import Context
from poolwright.testing.conformance import Rig, hosted_cluster, node_pool
from poolwright_powervs._provider import PowerVSProvider
from poolwright_powervs._simulator import PowerVSSimulator

SETTINGS = {
    "accountID": "acct",
    "serviceInstanceID": "space",
    "region": "lon",
    "zone": "lon04",
    "subnet": {"id": "net-1", "name": "private"},
}
NAMED = {"systemType": "s1022", "image": {"name": "rhcos"}}
IMPORTED = {"systemType": "s1022"}


def documents(block=NAMED, settings=SETTINGS, **spec):
    return hosted_cluster("PowerVS", settings), node_pool("PowerVS", block, **{"replicas": 1} | spec)


def load(rig, block=NAMED, settings=SETTINGS, stock=True, **spec):
    return rig.load(*documents(block, settings, **spec), stock=stock)


def applied(rig, pool, **options):
    result = rig.apply(pool, **options)
    assert result.converged, result.errors
    return result


def operations(rig):
    """Return the calls since the last time that this was asked."""
    made = [call.operation for call in rig.simulator.calls]
    rig.simulator.calls.clear()
    return made


def sent(rig, operation):
    return [call.request.json() for call in rig.simulator.calls if call.operation == operation]


def image_names(rig):
    return sorted(
        entry["name"] for key, entry in rig.simulator.inventory().items() if key.startswith("image")
    )


def rig_answering(operation, response):
    """Return a rig whose service gives this response, or what this function returns, to one operation."""

    class Odd(PowerVSSimulator):
        def handle(self, request):
            if self.operation(request) != operation:
                return super().handle(request)
            return response(request) if callable(response) else response

    return Rig(Odd)


def provider(rig, pool, **context):
    return PowerVSProvider(pool, Context(clock=rig.clock, **context))
