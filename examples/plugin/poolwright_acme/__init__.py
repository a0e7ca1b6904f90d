from typing import Any

from poolwright.plugin import MachineIntent, Platform, PlatformSpec, hookimpl


class AcmeSpec(PlatformSpec):
    flavor: str = "small"


@hookimpl
def poolwright_platforms() -> list[Platform]:
    provider, simulator = "poolwright_acme.provider:Provider", "poolwright_acme.simulator:Acme"
    return [Platform(name="acme", type="Acme", spec=AcmeSpec, provider=provider, simulator=simulator)]


@hookimpl
def poolwright_translate(intent: MachineIntent) -> dict[str, Any] | None:
    if intent.platform != "acme":
        return None
    boot = {"flavor": intent.block.flavor, "userData": intent.user_data.base64}
    return {"name": intent.name, "tags": {**intent.tags, **intent.marks}, **boot}
