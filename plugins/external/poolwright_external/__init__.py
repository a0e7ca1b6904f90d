"""NodePools of type None and IBMCloud, whose machines are made elsewhere."""

from poolwright.plugin import Platform, hookimpl

__all__: list[str] = []

_SIMULATOR = "poolwright_external._simulator:GuestSimulator"


@hookimpl
def poolwright_platforms() -> list[Platform]:
    return [
        Platform(
            name="none",
            type="None",
            spec="poolwright_external._spec:ExternalSpec",
            provider=None,
            simulator=_SIMULATOR,
        ),
        Platform(
            name="ibmcloud",
            type="IBMCloud",
            spec="poolwright_external._spec:IbmCloudSpec",
            provider=None,
            simulator=_SIMULATOR,
        ),
    ]
