"""Azure virtual machines."""

from typing import Any

from poolwright.plugin import Lookups, MachineIntent, Platform, hookimpl


@hookimpl
def poolwright_platforms() -> list[Platform]:
    return [
        Platform(
            name="azure",
            type="Azure",
            spec="poolwright_azure._spec:AzureSpec",
            provider="poolwright_azure._provider:AzureProvider",
            simulator="poolwright_azure._simulator:AzureSimulator",
            requirement="poolwright[azure]",
        ),
    ]


@hookimpl
def poolwright_translate(intent: MachineIntent, lookups: Lookups) -> dict[str, Any] | None:
    if intent.platform == "azure":
        from poolwright_azure._translate import virtual_machine

        return virtual_machine(intent, lookups)
    return None
