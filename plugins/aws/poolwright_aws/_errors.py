"""botocore's errors, as the few that the core reacts to."""

import re

from botocore import exceptions
from botocore.parsers import ResponseParserError

from poolwright.plugin import (
    Denied,
    InvalidRequest,
    OutOfCapacity,
    ProviderError,
    QuotaExceeded,
    Throttled,
    Transient,
)


class TokenUsed(ProviderError):
    """An earlier call had this client token. Its instances may or may not be alive."""


class TokenTerminated(TokenUsed):
    """At least one instance of the earlier call is terminated."""


class NotFound(InvalidRequest):
    """EC2 does not know an id: it is wrong, gone, or too new to have reached every server."""


class Protected(Denied):
    """An instance has termination protection."""


# The first pattern that matches the whole code wins.
_KINDS: tuple[tuple[str, type[ProviderError]], ...] = (
    ("RequestLimitExceeded|RequestResourceCountExceeded|.*Throttl.*", Throttled),
    ("(Server.)?Internal(Error|Failure)|(Service)?Unavailable|ConcurrentTagAccess", Transient),
    ("RequestTimeout.*|InvalidPaginationToken", Transient),
    ("IdempotentInstanceTerminated", TokenTerminated),
    ("IdempotentParameterMismatch", TokenUsed),
    ("Insufficient.*Capacity.*|InsufficientFreeAddressesInSubnet|UnfulfillableCapacity", OutOfCapacity),
    ("ReservationCapacityExceeded|SpotMaxPriceTooLow", OutOfCapacity),
    ("TagLimitExceeded|FilterLimitExceeded|SecurityGroupsPer.*LimitExceeded", InvalidRequest),
    (".*LimitExceeded|.*CountExceeded", QuotaExceeded),
    ("OperationNotPermitted", Protected),
    ("UnauthorizedOperation|AuthFailure|AccessDenied.*|InvalidClientTokenId|SignatureDoesNotMatch", Denied),
    ("RequestExpired|ExpiredToken.*|OptInRequired|PendingVerification|Blocked", Denied),
    (r".*\.NotFound", NotFound),
)
_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.TokenRetrievalError,
    exceptions.SSOError,
)
SDK_ERRORS = (exceptions.ClientError, exceptions.BotoCoreError, ResponseParserError)


def provider_error(operation: str, error: Exception) -> ProviderError:
    if isinstance(error, exceptions.ClientError):
        return _refusal(operation, error)
    if isinstance(error, ResponseParserError):
        return Transient(f"{operation}: the reply is not EC2's XML")
    if isinstance(error, exceptions.ParamValidationError):
        # The value could be the user data.
        return InvalidRequest(f"{operation}: {' '.join(re.sub(', value: .*', '', str(error)).split())}")
    message = f"{operation}: {error}"
    if isinstance(error, _NO_CREDENTIALS):
        return Denied(f"{message}; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    if "CERTIFICATE_VERIFY_FAILED" in message:
        return Denied(f"{message}; set AWS_CA_BUNDLE to trust a private CA")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return Transient(message)
    return ProviderError(message)


def _refusal(operation: str, error: exceptions.ClientError) -> ProviderError:
    details, reply = error.response.get("Error") or {}, error.response.get("ResponseMetadata", {})
    status = reply.get("HTTPStatusCode", 400)
    code = details.get("Code") or f"HTTP {status}"
    text = (details.get("Message") or "").partition(" Encoded authorization failure message")[0]
    by_status: dict[int, type[ProviderError]] = {401: Denied, 403: Denied, 408: Transient, 429: Throttled}
    fallback = by_status.get(status, Transient if status >= 500 else InvalidRequest)
    kind = next((kind for pattern, kind in _KINDS if re.fullmatch(pattern, code)), fallback)
    message = ": ".join(filter(None, (operation, code, text)))
    if issubclass(kind, Transient):
        delay = reply.get("HTTPHeaders", {}).get("retry-after", "")
        return kind(message, float(delay) if delay.isdecimal() else None)
    return kind(message)
