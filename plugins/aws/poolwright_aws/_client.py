"""The one EC2 client that all pools of a region share: credentials, time-outs, pacing and paging."""

import os
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore import xform_name
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoRegionError
from botocore.loaders import create_loader
from botocore.utils import parse_timestamp

from poolwright.plugin import Context, InputError, Pacer, Pool, Transient
from poolwright_aws._cluster import cluster_settings
from poolwright_aws._errors import SDK_ERRORS, provider_error

Json = dict[str, Any]

_AWS_DOMAINS = (
    ".amazonaws.com",
    ".amazonaws.com.cn",
    ".amazonaws.eu",
    ".api.aws",
    ".amazonwebservices.com.cn",
    ".ic.gov",
    ".sgov.gov",
)
# Calls a second, and the burst, that EC2 grants an account by default.
_RATES = {
    "RunInstances": (2, 5),
    "TerminateInstances": (5, 100),
    "CreateTags": (10, 100),
    "DeleteTags": (10, 100),
}
_DESCRIBE_RATE = (20, 100)
_SETTINGS = {"retries": {"total_max_attempts": 1}, "connect_timeout": 5, "read_timeout": 15}

_read_timeout: ContextVar[float | None] = ContextVar("read_timeout", default=None)
# A session is not safe to make clients from in two threads, and a caller may lend one to several runs.
_making_client = threading.Lock()
# Reading EC2's API model is nine tenths of the cost of a client, and it never changes.
_model_loader = cache(create_loader)


def filters(criteria: Iterable[tuple[str, Iterable[str]]]) -> list[Json]:
    return [{"Name": name, "Values": list(values)} for name, values in criteria]


def belongs_to_aws(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(_AWS_DOMAINS)


class Ec2:
    def __init__(self, context: Context, region: str, endpoint: str) -> None:
        self._context = context
        try:
            with _making_client:
                self._client, self._session = _make_client(context, region, endpoint)
        except NoRegionError:
            raise InputError(
                "no AWS region: pass the HostedCluster, which has spec.platform.aws.region, or set AWS_REGION"
            ) from None
        except (BotoCoreError, ValueError) as error:
            raise InputError(f"cannot set up the EC2 client: {error}") from None
        for event, handler in (("before-call", _limit_wait), ("before-parse", _keep_status)):
            self._client.meta.events.register(f"{event}.ec2", handler, unique_id=f"poolwright-{event}")
        self.region: str = self._client.meta.region_name
        self.live = belongs_to_aws(self._client.meta.endpoint_url) and not _mocked()
        """Whether this is EC2 itself, with its lag and its rate limits, and not a stand-in."""

    @classmethod
    def for_pool(cls, pool: Pool, context: Context) -> "Ec2":
        settings = cluster_settings(pool)
        place = settings.region, "" if context.sandboxed else settings.ec2_endpoint
        return context.shared(("aws", *place), lambda: cls(context, *place))

    def call(self, operation: str, **parameters: Any) -> Json:
        rate = _RATES.get(operation, _DESCRIBE_RATE) if self.live else ()
        pacer = self._context.shared((self, operation), lambda: Pacer(self._context, *rate))
        pacer.wait()
        # A stock moto server takes minutes to list a few thousand instances.
        restore = _read_timeout.set(self._context.timeout(60 if self.live else 300))
        try:
            reply: Json = getattr(self._client, xform_name(operation))(**parameters)
        except SDK_ERRORS as error:
            if isinstance(error, ClientError):
                self._conceal_credentials()
            failure = provider_error(operation, error)
            if isinstance(failure, Transient) and failure.retry_after:
                pacer.hold(failure.retry_after)
            raise failure from None
        finally:
            _read_timeout.reset(restore)
        return reply

    def collect(self, operation: str, key: str, **parameters: Any) -> list[Json]:
        """Return the items under `key` on every page, or raise."""
        items: list[Json] = []
        tokens: set[str] = set()
        while True:
            page = self.call(operation, **parameters)
            token = page.get("NextToken")
            # A gateway's own "200 OK" page parses as a reply that lacks the list. That is not an empty list.
            if key not in page or token in tokens:
                raise Transient(f"{operation}: the reply is not a usable page of {key}")
            items += page[key]
            if not token:
                return items
            tokens.add(token)
            parameters["NextToken"] = token

    def instances(self, criteria: Mapping[str, Iterable[str]]) -> list[Json]:
        reservations = self.collect(
            "DescribeInstances", "Reservations", Filters=filters(criteria.items()), MaxResults=1000
        )
        found = (instance for each in reservations for instance in each.get("Instances", ()))
        return list({instance["InstanceId"]: instance for instance in found}.values())

    def _conceal_credentials(self) -> None:
        """A server's error may quote them. They rotate, so ask for the ones in use now."""
        with suppress(*SDK_ERRORS):
            if credentials := self._session and self._session.get_credentials():
                frozen = credentials.get_frozen_credentials()
                self._context.conceal(frozen.access_key, frozen.secret_key, frozen.token)


def _limit_wait(context: Json, **_: object) -> None:
    # A client's time-outs are fixed when it is made, but botocore lets a request's context override this one.
    if seconds := _read_timeout.get():
        context["read_timeout"] = seconds


def _keep_status(response_dict: Json, **_: object) -> None:
    # botocore gives up on a gateway's error page, and its status and Retry-After would be lost.
    if _read_timeout.get() and response_dict["status_code"] >= 300 and b"<Code>" not in response_dict["body"]:
        response_dict["body"] = b"<Response><Errors><Error><Code/></Error></Errors></Response>"


def _mocked() -> bool:
    """Under `moto.mock_aws` a client keeps EC2's address, and is answered in process."""
    stubber = getattr(sys.modules.get("moto.core.models"), "botocore_stubber", None)
    return bool(getattr(stubber, "enabled", False))


def _make_client(context: Context, region: str, endpoint: str) -> tuple[Any, Any]:
    lent = None if context.sandboxed else context.session
    if isinstance(lent, BaseClient):
        service, lent_region = lent.meta.service_model.service_name, lent.meta.region_name
        if service != "ec2" or region not in ("", lent_region):
            raise InputError(
                f"the client given as session is for {service} in {lent_region}, "
                f"but the pool needs ec2 in {region or lent_region}; pass a boto3.Session"
            )
        return lent, None
    # boto3 adds nothing that is needed here, and a caller who has one of its sessions has imported it.
    boto3 = sys.modules.get("boto3")
    if boto3 and isinstance(lent, boto3.Session):
        session, make = lent, lent.client
    else:
        session = lent if isinstance(lent, botocore.session.Session) else _own_session()
        make = session.create_client
    config = Config(**_SETTINGS, max_pool_connections=32, user_agent_extra="poolwright")
    return make("ec2", region_name=region or None, endpoint_url=endpoint or None, config=config), session


def _parse_time(value: Any) -> Any:
    """Try the standard library first: a listing has three times for each instance, and dateutil is slow."""
    with suppress(TypeError, ValueError):
        if (moment := datetime.fromisoformat(value)).tzinfo:
            return moment
    return parse_timestamp(value)


def _own_session() -> Any:
    session = botocore.session.Session()
    session.register_component("data_loader", _model_loader(session.get_config_variable("data_path")))
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    # This also bounds the calls that fetch credentials, such as AssumeRole.
    session.set_default_client_config(Config(**_SETTINGS))
    # Every other AWS tool reads AWS_REGION; botocore knows only the older name.
    if region := os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION"):
        session.set_config_variable("region", region)
    return session
