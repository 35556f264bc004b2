"""The services' errors, and their mapping to gRPC status codes."""

import errno

from grpc import StatusCode

from strokewise.common.errors import (
    DeviceError,
    InputError,
    MissingExtraError,
    ModelError,
    ServiceError,
    StrokewiseError,
)


class NotFoundError(InputError):
    """There is no such data set, job or model."""


class PreconditionError(ServiceError):
    """The request is well formed, but the server's current state does not allow it."""


class OverloadError(ServiceError):
    """A queue, memory budget or rate limit is exhausted. The call may succeed later."""


class TransferTimeoutError(ServiceError):
    """The client did not send its request in time."""


class TokenError(ServiceError):
    """The call has no token, or one that the server does not know."""


class ScopeError(TokenError):
    """The call's token lacks the required scope, or its web origin is not allowed."""


class StoreError(ServiceError):
    """The database cannot be reached, or has failed."""


class DiskFullError(OverloadError, StoreError):
    """The database's disk is full."""


# The first match decides, so a subclass comes before its base.
_STATUS_CODES: dict[type[StrokewiseError], StatusCode] = {
    NotFoundError: StatusCode.NOT_FOUND,
    InputError: StatusCode.INVALID_ARGUMENT,
    PreconditionError: StatusCode.FAILED_PRECONDITION,
    OverloadError: StatusCode.RESOURCE_EXHAUSTED,
    ScopeError: StatusCode.PERMISSION_DENIED,
    TokenError: StatusCode.UNAUTHENTICATED,
    TransferTimeoutError: StatusCode.DEADLINE_EXCEEDED,
    ServiceError: StatusCode.UNAVAILABLE,
    ModelError: StatusCode.FAILED_PRECONDITION,
    DeviceError: StatusCode.FAILED_PRECONDITION,
    MissingExtraError: StatusCode.FAILED_PRECONDITION,
}


def get_status_code(error: Exception) -> StatusCode:
    """Returns the gRPC status for `error`, which is INTERNAL for an unexpected exception."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StatusCode.RESOURCE_EXHAUSTED
    matches = (code for error_type, code in _STATUS_CODES.items() if isinstance(error, error_type))
    return next(matches, StatusCode.INTERNAL)


def get_error_type(status: StatusCode) -> type[StrokewiseError]:
    """Returns the exception class that a client raises for `status`; `ServiceError` by default."""
    return next(
        (error_type for error_type, code in _STATUS_CODES.items() if code == status), ServiceError
    )
