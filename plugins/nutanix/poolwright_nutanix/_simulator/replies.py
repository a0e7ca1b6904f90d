"""Prism Central's shapes of error."""

from typing import Any

from poolwright.testing import Reject, Response

Json = dict[str, Any]


def message(code: str, group: str, text: str) -> Json:
    return {"code": code, "errorGroup": group, "message": text, "severity": "ERROR"}


def _envelope(status: int, error: Any) -> Response:
    return Response(status, {"data": {"$objectType": "vmm.v4.error.ErrorResponse", "error": error}})


def error(status: int, code: str, group: str, text: str) -> Response:
    return _envelope(status, [message(code, group, text)])


def not_found(kind: str, id: str) -> Reject:
    code, group = ("VMM-30100", "VM_NOT_FOUND") if kind == "vms" else ("PLAT-10007", "ENTITY_NOT_FOUND")
    return Reject(error(404, code, group, f"{id} was not found among the {kind}"))


def require(condition: object, attribute: str, text: str, location: str = "body") -> None:
    if not condition:
        details = [{"location": location, "attributePath": attribute, "message": text}]
        raise Reject(
            _envelope(400, {"statusCode": 400, "error": "Bad Request", "validationErrorMessages": details})
        )
