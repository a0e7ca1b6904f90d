"""HTTP to one Prism Central: TLS, credentials, paging and errors."""

import base64
import math
import ssl
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import requests
from requests.adapters import HTTPAdapter
from requests.auth import AuthBase

from poolwright.plugin import Context, Denied, InputError, Pool, Throttled, Transient, retry_after
from poolwright_nutanix._connection import Endpoint, Login, endpoint_of, login_of
from poolwright_nutanix._errors import causes, classify
from poolwright_nutanix._pacing import Pace, refresh_period

PAGE = 100
WORKERS = 50
_TERMS_PER_FILTER = 20
# Repeating a wrong password locks the account.
_PAUSE_AFTER_401 = 60

Json = dict[str, Any]


class Reply(NamedTuple):
    body: Json
    etag: str


def literal(text: str) -> str:
    """Quote text for an OData filter."""
    return "'" + text.replace("'", "''") + "'"


def any_of(condition: str, values: Sequence[str]) -> list[str]:
    """Return filters, each short enough for a URL, that together match `condition` for any value."""
    terms = [condition.format(literal(value)) for value in values]
    return [" or ".join(terms[at : at + _TERMS_PER_FILTER]) for at in range(0, len(terms), _TERMS_PER_FILTER)]


def connect(pool: Pool, context: Context) -> "Prism":
    """Return the client for a pool's endpoint and credentials, which other pools may share."""
    endpoint = endpoint_of(pool, context.sandboxed)
    session, auth = (None, None) if context.sandboxed else (context.session, context.credential)
    session = session if isinstance(session, requests.Session) else None
    auth = auth if isinstance(auth, AuthBase) else session and session.auth
    login = None if auth else login_of(pool, context.sandboxed)
    return context.shared(
        ("nutanix", endpoint, login),
        lambda: Prism(context, endpoint, _LoginAuth(login, context) if login else auth, session),
    )


class _LoginAuth(AuthBase):
    def __init__(self, login: Login, context: Context) -> None:
        basic = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
        key = login.api_key.strip()
        context.conceal(login.password, key, basic)
        self._headers = {"X-ntnx-api-key": key} if key else {"Authorization": f"Basic {basic}"}

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers.update(self._headers)
        return request


class _TrustingAdapter(HTTPAdapter):
    """Verifies with a CA that is held in memory, where requests would want a file."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not endpoint.loopback:
            self._tls.load_default_certs()
        try:
            self._tls.load_verify_locations(cadata=endpoint.ca.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise InputError("the CA bundle for Prism Central holds no valid PEM certificate") from None
        super().__init__(pool_maxsize=64)

    def build_connection_pool_key_attributes(self, *arguments: Any, **named: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*arguments, **named)
        return host, {"ssl_context": self._tls, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The inherited one would read the public roots again for every connection."""


def _new_session(endpoint: Endpoint) -> requests.Session:
    session = requests.Session()
    session.trust_env = not endpoint.loopback
    private = endpoint.ca and not endpoint.insecure
    session.mount("https://", _TrustingAdapter(endpoint) if private else HTTPAdapter(pool_maxsize=64))
    return session


class Prism:
    """In a `route`, each `{}` stands for one of the `ids`. `what` starts the message of an error."""

    def __init__(
        self, context: Context, endpoint: Endpoint, auth: Any, session: requests.Session | None
    ) -> None:
        self.context = context
        self.endpoint = endpoint
        self._auth = auth
        self._session = session or _new_session(endpoint)
        self._rejected_until = -math.inf

    def call(
        self,
        what: str,
        method: str,
        route: str,
        *ids: str,
        query: Mapping[str, object] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        context, url, operation = self.context, self.endpoint.url, f"{method} {route}"
        pace = context.shared(("nutanix", url, operation), lambda: Pace(context, self.endpoint, operation))
        path = route.format(*(quote(id, safe="") for id in ids))
        parameters = urlencode(query or {}, quote_via=quote, safe="$")
        with pace.turn():
            if context.clock.monotonic() < self._rejected_until:
                raise Denied(f"{what}: Prism Central has just rejected these credentials (HTTP 401)")
            response = self._send(what, method, f"{url}/api{path}", parameters, body, headers)
            pace.learn(response.headers)
            return self._read(what, response, pace)

    def _read(self, what: str, response: requests.Response, pace: Pace) -> Reply:
        try:
            content = response.json()
        except ValueError:
            content = None
        if response.status_code < 300:
            if not isinstance(content, dict):
                raise Transient(f"{what}: the reply is not Prism Central's JSON")
            return Reply(content, response.headers.get("ETag", ""))
        error = classify(what, causes(content), response.status_code)
        if isinstance(error, Transient):
            period = refresh_period(response.headers) if isinstance(error, Throttled) else None
            error.retry_after = retry_after(response.headers, self.context.clock.now()) or period
            pace.hold(error.retry_after or 0)
        elif response.status_code == 401:
            self._rejected_until = self.context.clock.monotonic() + _PAUSE_AFTER_401
        raise error

    def _send(
        self, what: str, method: str, url: str, parameters: str, body: Any, headers: Mapping[str, str] | None
    ) -> requests.Response:
        try:
            return self._session.request(
                method,
                url,
                params=parameters,
                json=body,
                headers={"Accept": "application/json", **(headers or {})},
                auth=self._auth,
                timeout=self.context.timeout(),
                verify=False if self.endpoint.insecure else None,
                # requests would carry an API key along to another host.
                allow_redirects=False,
            )
        except requests.RequestException as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Denied(
                    f"{what}: the certificate of {self.endpoint.url} is not trusted, or is for another name; "
                    "put its CA in NUTANIX_ADDITIONAL_TRUST_BUNDLE"
                ) from None
            raise Transient(f"{what}: no reply from {self.endpoint.url} ({type(error).__name__})") from None

    def get(self, what: str, collection: str, id: str) -> Reply:
        body, etag = self.call(what, "GET", collection + "/{}", id)
        if not isinstance(body.get("data"), dict):
            raise Transient(f"{what}: the reply has no data")
        return Reply(body["data"], etag)

    def write(
        self,
        what: str,
        method: str,
        route: str,
        *ids: str,
        body: Any = None,
        etag: str = "",
        request_id: str = "",
    ) -> str:
        """Start a task, and return its id."""
        headers = {"NTNX-Request-Id": request_id or str(uuid.uuid4())} | ({"If-Match": etag} if etag else {})
        reply = self.call(what, method, route, *ids, body=body, headers=headers)
        if not (task := (reply.body.get("data") or {}).get("extId")):
            raise Transient(f"{what}: the reply names no task")
        return str(task)

    def page(
        self,
        what: str,
        route: str,
        *ids: str,
        where: str,
        order: str = "",
        number: int = 0,
        limit: int = PAGE,
    ) -> tuple[list[Json], int]:
        """Return one page of a listing, and how many rows all pages have."""
        query = {"$filter": where, "$orderby": order, "$page": str(number), "$limit": str(limit)}
        body = self.call(
            what, "GET", route, *ids, query={key: text for key, text in query.items() if text}
        ).body
        rows, total = body.get("data") or [], (body.get("metadata") or {}).get("totalAvailableResults")
        if not isinstance(rows, list) or not isinstance(total, int):
            raise Transient(f"{what}: the reply does not say how many there are")
        return rows, total

    def listing(self, what: str, route: str, *ids: str, where: str = "", order: str = "") -> list[Json]:
        """Return all rows, or raise: a write between two pages shifts them, and could hide one."""
        page = partial(self.page, what, route, *ids, where=where, order=order)
        first, total = page()
        pages = [(first, total)]
        pages += (page(number=number) for number in range(1, math.ceil(total / len(first)) if first else 0))
        rows = [row for found, _ in pages for row in found]
        whole = len(set(_ids(rows))) == total and all(count == total for _, count in pages)
        # One row going and another coming leaves the total as it was. Only a second look shows that.
        if not whole or any(
            _ids(page(number=number)[0]) != _ids(found) for number, (found, _) in enumerate(pages[:-1])
        ):
            raise Transient(f"{what}: the listing changed while it was being read")
        return rows


def _ids(rows: list[Json]) -> list[object]:
    return [row.get("extId") or index for index, row in enumerate(rows)]
