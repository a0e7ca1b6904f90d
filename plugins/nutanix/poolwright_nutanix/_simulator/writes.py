"""The calls that start a task."""

import uuid
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from poolwright.plugin import GIB
from poolwright.testing import Reject, Request
from poolwright_nutanix._simulator.central import Effect, VmFacts
from poolwright_nutanix._simulator.checks import check_fields, check_new_vm, referenced, user_data_in
from poolwright_nutanix._simulator.replies import Json, error, message, require

if TYPE_CHECKING:
    from poolwright_nutanix._simulator.server import NutanixSimulator

_NO_ROOM = message("VMM-30128", "INSUFFICIENT_RESOURCES_ERROR", "no host has enough free resources")


class Writes:
    """Each method is named after its operation, and returns its task."""

    def __init__(self, simulator: "NutanixSimulator") -> None:
        self._simulator = simulator
        self._central = simulator.central
        self._store = simulator.central.store

    def create_vm(self, request: Request, _: str) -> Json:
        simulator, body, id = self._simulator, request.json(), str(uuid.uuid4())
        check_new_vm(body, self._store)
        seconds = simulator.create_time
        doomed = simulator.fail_late > 0
        facts = VmFacts(
            simulator.clock.now() + timedelta(seconds=seconds + simulator.lag), user_data_in(body)
        )
        simulator.fail_late -= doomed
        body.pop("guestCustomization", None)

        def effect() -> Json | None:
            made = sum(not facts.stranger for facts in self._central.facts.values())
            if simulator.capacity is not None and made >= simulator.capacity:
                return _NO_ROOM
            if not doomed or simulator.failed_creates_leave_vms:
                facts.failed = doomed
                self._central.add_vm(id, body, facts)
                task["entitiesAffected"] = entities
            return message("VMM-30000", "INTERNAL_ERROR", simulator.LATE_FAILURE) if doomed else None

        subject = {"extId": id, "name": body["name"]}
        task = self._central.start("CreateVm", subject, seconds + doomed * simulator.boot_time, effect)
        entities = task["entitiesAffected"]
        if not simulator.tasks_name_vms_early:
            task["entitiesAffected"] = entities[:1]
        return task

    def _on_vm(self, operation: str, request: Request, id: str, seconds: float, effect: Effect) -> Json:
        vm = self._simulator.visible("vms", id)
        if not (etag := request.headers.get("If-Match")):
            raise Reject(error(428, "PLAT-10004", "MISSING_ETAG_HEADER", "If-Match is required"))
        # The real service accepts a stale ETag, and fails in the task.
        stale = etag != self._central.etag(id)

        def guarded() -> Json | None:
            if id not in self._central.facts:
                return message("VMM-30100", "VM_NOT_FOUND", "the VM was not found")
            if stale:
                return message("VMM-30303", "VM_ETAG_MISMATCH", "the VM has changed since it was read")
            self._central.facts[id].version += 1
            return effect()

        return self._central.start(operation, vm, 0 if stale else seconds, guarded)

    def power_on(self, request: Request, id: str) -> Json:
        require(not request.body, "/", "no request body is expected")

        def effect() -> Json | None:
            vm, facts, room = self._store["vms"][id], self._central.facts[id], self._simulator.power_capacity
            if vm["powerState"] == "ON":
                return message("VMM-30300", "VM_INVALID_POWER_STATE", "the VM is already on")
            if (
                room is not None
                and sum(vm["powerState"] == "ON" for vm in self._store["vms"].values()) >= room
            ):
                return _NO_ROOM
            vm["powerState"], facts.started = "ON", True
            for nic in vm.get("nics", ())[:1]:
                nic["networkInfo"]["ipv4Info"] = {"learnedIpAddresses": [{"value": facts.address}]}
            return None

        return self._on_vm("PowerOnVm", request, id, self._simulator.boot_time, effect)

    def delete_vm(self, request: Request, id: str) -> Json:
        def effect() -> Json | None:
            if self._store["vms"][id].get("protectionType") == "PD_PROTECTED":
                return message("VMM-30000", "OPERATION_FAILED", "the VM is in a protection domain")
            self._central.remove_vm(id)
            return None

        return self._on_vm("DeleteVm", request, id, self._simulator.delete_time, effect)

    def update_vm(self, request: Request, id: str) -> Json:
        body = request.json()
        check_fields(body)
        # Categories change only through their own actions.
        changed = {key: body.get(key, "") for key in ("name", "description")}
        return self._change("UpdateVm", request, id, changed)

    def associate_categories(self, request: Request, id: str) -> Json:
        held, named = self._categories(request, id)
        return self._change("AssociateCategoriesVm", request, id, _holding(held | named))

    def disassociate_categories(self, request: Request, id: str) -> Json:
        held, named = self._categories(request, id)
        return self._change("DisassociateCategoriesVm", request, id, _holding(held - named))

    def _categories(self, request: Request, id: str) -> tuple[set[str], set[str]]:
        named = (request.json() or {}).get("categories", ())
        require(named, "categories", "at least one is required")
        held = {category["extId"] for category in self._simulator.visible("vms", id).get("categories", ())}
        return held, {referenced(self._store, "categories", each.get("extId"))["extId"] for each in named}

    def _change(self, operation: str, request: Request, id: str, fields: Json) -> Json:
        seconds = self._simulator.update_time
        return self._on_vm(operation, request, id, seconds, lambda: self._store["vms"][id].update(fields))

    def create_image(self, request: Request, _: str) -> Json:
        body: Any = request.json() or {}
        require(body.get("name") and body.get("type") == "DISK_IMAGE", "/", "name and type are required")
        require(
            body.get("source", {}).get("$objectType") == "vmm.v4.content.UrlSource", "source", "is not a URL"
        )
        image = self._central.add("images", **body)

        def effect() -> Json | None:
            # Nothing is fetched: a URL is good if it is one that the simulator serves.
            served = self._simulator.downloads.get(body["source"]["url"])
            if served and served == body.get("checksum", {}).get("hexDigest", served):
                image["sizeBytes"] = 16 * GIB
                return None
            self._store["images"].pop(image["extId"], None)
            return message("VMM-20000", "IMAGE_CREATE_FAILED", "the download failed, or has another checksum")

        return self._central.start("kImageCreate", image, self._simulator.import_time, effect)

    def delete_image(self, request: Request, id: str) -> Json:
        def effect() -> None:
            self._store["images"].pop(id, None)

        return self._central.start("kImageDelete", self._simulator.visible("images", id), 0, effect)


def _holding(ids: set[str]) -> Json:
    return {"categories": [{"extId": id} for id in sorted(ids)]}
