from itertools import count
from typing import Any

from poolwright.plugin import OWNER_MARK, Clock, Pool, State
from poolwright.testing import Fault, Request, Response, SimulatedMachine, Simulator


class Acme(Simulator):
    def __init__(self, clock: Clock | None = None) -> None:
        super().__init__(clock)
        self.vms: dict[str, dict[str, Any]] = {}
        self.serials = count()

    def handle(self, request: Request) -> Response:
        query = request.query
        if request.method == "POST":
            return self.create(request.json())
        if request.method == "DELETE":
            self.remove_machine(query["id"])
            return Response(200, None)
        owned = (vm for vm in self.vms.values() if vm["tags"].get(OWNER_MARK) == query["owner"])
        return Response(200, [vm for vm in owned if vm["id"] > query.get("after", "")][: self.page_size])

    def create(self, body: dict[str, Any]) -> Response:
        if first := next((vm for vm in self.vms.values() if vm["name"] == body["name"]), None):
            return Response(200, first)
        if self.capacity is not None and len(self.machines()) >= self.capacity:
            return Response(507, "no room")
        state, fault = ("failed", self.LATE_FAILURE) if self.fail_late else ("running", "")
        self.fail_late -= bool(fault)
        vm = {"name": body["name"], "tags": body["tags"], "state": state, "fault": fault}
        vm |= {"id": f"vm-{next(self.serials):06}", "created": self.clock.now().isoformat()}
        return Response(201, self.vms.setdefault(vm["id"], vm))

    def refuse(self, request: Request, fault: Fault | None) -> Response:
        return Response({Fault.THROTTLE: 429, Fault.DENY: 403, Fault.FAIL: 500, None: 500}[fault], "refused")

    def environment(self) -> dict[str, str]:
        return {"ACME_URL": self.url}

    def stock(self, pool: Pool) -> None:
        """An Acme pool refers to nothing."""

    def machines(self) -> list[SimulatedMachine]:
        return [
            SimulatedMachine(vm["name"], vm["id"], State(vm["state"]))
            for vm in self.vms.values()
            if vm["tags"]
        ]

    def inventory(self) -> dict[str, Any]:
        return self.vms

    def add_stranger(self, pool: Pool) -> None:
        self.create({"name": f"{pool.name}-0", "tags": {}})

    def stop_machine(self, machine_id: str) -> None:
        self.vms[machine_id]["state"] = "stopped"

    def remove_machine(self, machine_id: str) -> None:
        self.vms.pop(machine_id, None)
