import json

from poolwright.plugin import Context
from poolwright.testing.conformance import hosted_cluster, node_pool
from poolwright_agent._provider import AgentProvider

HOSTS = "hosts"
ARCH = "inventory.agent-install.openshift.io/cpu-architecture"
NO_SURGE = {
    "upgradeType": "Replace",
    "replace": {"strategy": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
}


def documents(selector=None, name="workers", namespace=HOSTS, **spec):
    return [
        hosted_cluster("Agent", {"agentNamespace": namespace}),
        node_pool("Agent", {"agentLabelSelector": selector}, name, **spec),
    ]


def rack(name):
    return {"matchLabels": {"rack": name}}


def stub(token="first-token", source="https://ignition.invalid/ignition", headers=(), **sections):
    sent = {"Authorization": f"Bearer {token}", **dict(headers)}
    entry = {"source": source, "httpHeaders": [{"name": key, "value": sent[key]} for key in sent]}
    return json.dumps({"ignition": {"version": "3.2.0", "config": {"merge": [entry]}}, **sections})


def provider(rig, pool, **context):
    return AgentProvider(pool, Context(clock=rig.clock, **context))


def add_hosts(rig, count, **labels):
    return [rig.simulator.add_host(HOSTS, labels) for _ in range(count)]


def claimed(rig):
    agents = rig.simulator.objects["agents"].values()
    return [agent for agent in agents if "poolwright-owner" in agent["metadata"]["labels"]]


def names(agents):
    return {agent["metadata"]["name"] for agent in agents}


def converged(result):
    assert result.converged, result.errors
    return result
