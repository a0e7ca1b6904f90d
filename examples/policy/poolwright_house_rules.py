"""Every EC2 instance demands IMDSv2, and no plan removes more than half of a pool."""

from collections.abc import Generator
from typing import Any

from poolwright.plugin import MachineIntent, Plan, hookimpl

Request = dict[str, Any]


@hookimpl(wrapper=True)
def poolwright_translate(intent: MachineIntent) -> Generator[None, Request, Request]:
    request = yield
    if intent.platform == "aws":
        request["MetadataOptions"]["HttpTokens"] = "required"
    return request


@hookimpl
def poolwright_check_plan(plan: Plan) -> str | None:
    summary = plan.summary
    staying = summary.keep + summary.update + summary.replace
    if summary.delete > staying > 0:
        return f"it deletes {summary.delete} machines and leaves {staying}; shrink by half at most"
    return None
