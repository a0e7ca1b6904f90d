import os
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import requests

from poolwright import plugin
from poolwright.plugin import Launch, Machine, ProviderError, State

ERRORS = {400: plugin.InvalidRequest, 403: plugin.Denied, 429: plugin.Throttled, 507: plugin.OutOfCapacity}


def to_machine(vm: dict[str, Any]) -> Machine:
    created = datetime.fromisoformat(vm["created"])
    return Machine(vm["name"], vm["id"], State(vm["state"]), created, vm["tags"], vm["fault"])


class Provider(plugin.MachineProvider):
    def call(self, method: str, **arguments: Any) -> Any:
        if not (url := os.environ.get("ACME_URL")):
            raise plugin.InputError("ACME_URL is not set; set it to the address of Acme's API")
        try:
            reply = requests.request(method, f"{url}/vms", timeout=self.context.timeout(), **arguments)
        except requests.RequestException as error:
            raise plugin.Transient(str(error)) from None
        if not reply.ok:
            raise ERRORS.get(reply.status_code, plugin.Transient)(f"{reply.status_code} {reply.text}")
        return reply.json()

    def list(self) -> Sequence[Machine]:
        vms: list[dict[str, Any]] = []
        while page := self.call("GET", params={"owner": self.pool.owner.key, "after": vms and vms[-1]["id"]}):
            vms += page
        return [to_machine(vm) for vm in vms]

    def create(self, launches: Sequence[Launch]) -> Sequence[Machine | ProviderError]:
        # Acme answers a second create of a name with the first one's machine.
        return self.context.each(lambda launch: to_machine(self.call("POST", json=launch.request)), launches)

    def delete(self, machines: Sequence[Machine]) -> Sequence[ProviderError | None]:
        return self.context.each(lambda machine: self.call("DELETE", params={"id": machine.id}), machines)
