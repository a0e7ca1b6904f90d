"""Decides where Resource Manager is and who calls it. Nothing here opens a connection."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from poolwright.plugin import Context, InputError, is_loopback, matching

# These end up in URL paths and OData filters, so they hold nothing that has a meaning there.
SUBSCRIPTION = r"[-\w]{1,64}"
GROUP = r"[-\w.()]{0,89}[-\w()]"
LOCATION = r"[A-Za-z0-9][-A-Za-z0-9 ]{0,63}"

SubscriptionId = Annotated[str, matching(f"(?:{SUBSCRIPTION})?", "is not a subscription id; write its UUID")]
GroupName = Annotated[
    str,
    matching(
        f"(?:{GROUP})?",
        "is not a resource group's name; use at most 90 letters, digits and '-_.()', with no '.' at the end",
    ),
]


class Cloud(NamedTuple):
    endpoint: str
    authority: str


PUBLIC_CLOUD = "AzurePublicCloud"
CLOUDS = {
    PUBLIC_CLOUD: Cloud("https://management.azure.com", "login.microsoftonline.com"),
    "AzureUSGovernmentCloud": Cloud("https://management.usgovcloudapi.net", "login.microsoftonline.us"),
    "AzureChinaCloud": Cloud("https://management.chinacloudapi.cn", "login.chinacloudapi.cn"),
}


@dataclass(frozen=True)
class ServicePrincipal:
    tenant: str
    client: str
    secret: str = field(repr=False)


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)


@dataclass(frozen=True, eq=False)
class CallersCredential:
    """Equal by identity, because the caller's object need not be hashable."""

    credential: Any = field(repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CallersCredential) and other.credential is self.credential

    def __hash__(self) -> int:
        return id(self.credential)


@dataclass(frozen=True)
class DefaultChain:
    """Whatever azure-identity finds: variables, a workload or managed identity, `az login`."""


@dataclass(frozen=True)
class Access:
    """Pools with equal access share one client."""

    endpoint: str
    scope: str
    authority: str | None
    identity: CallersCredential | Token | ServicePrincipal | DefaultChain | None
    overridden: bool
    loopback: bool


def _override(variable: str, sandboxed: bool) -> tuple[str, bool]:
    """Return the endpoint in a variable, or "", and whether it is on loopback."""
    endpoint = os.environ.get(variable, "").strip().rstrip("/")
    try:
        url = urlsplit(endpoint)
        plain = bool(url.hostname) and url.port != 0 and not (url.username or url.query or url.fragment)
    except ValueError:
        url, plain = urlsplit(""), False
    loopback = plain and is_loopback(url.geturl())
    if sandboxed and not loopback:
        raise InputError(f"{variable} must be a loopback address in the sandbox; leave it as it was set")
    if endpoint and not (plain and url.scheme in (("https", "http") if loopback else ("https",))):
        raise InputError(f"{variable} is not a usable endpoint; write https://HOST, or http://127.0.0.1:PORT")
    return endpoint, loopback


def find_access(
    context: Context, prefix: str, cloud_name: str, principal: Callable[[], ServicePrincipal | None]
) -> Access:
    """Read `<prefix>_ENDPOINT` and `<prefix>_TOKEN`. `principal` gives the manifests' credentials."""
    endpoint, loopback = _override(f"{prefix}_ENDPOINT", context.sandboxed)
    cloud = CLOUDS.get(cloud_name)
    if not (cloud or endpoint):
        raise InputError(
            f"the cloud {cloud_name} has no known endpoint; "
            f"use one of {', '.join(CLOUDS)}, or set {prefix}_ENDPOINT"
        )
    token = os.environ.get(f"{prefix}_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{prefix}_TOKEN is not a bearer token; set it to the token alone, on one line")
    context.conceal(token)

    identity: CallersCredential | Token | ServicePrincipal | DefaultChain | None
    is_azure = any(hasattr(context.credential, method) for method in ("get_token", "get_token_info"))
    if is_azure and not context.sandboxed:
        identity = CallersCredential(context.credential)
    elif token:
        identity = Token(token)
    elif loopback:
        # Signing in would reach the real Entra ID or a metadata address, and hand a mock a real token.
        identity = None
    else:
        identity = principal() or DefaultChain()
    if isinstance(identity, ServicePrincipal):
        context.conceal(identity.secret)

    audience = cloud.endpoint if cloud else endpoint
    # None leaves the choice to AZURE_AUTHORITY_HOST, which defaults to the public cloud.
    authority = cloud.authority if cloud and cloud_name != PUBLIC_CLOUD else None
    return Access(endpoint or audience, f"{audience}/.default", authority, identity, bool(endpoint), loopback)
