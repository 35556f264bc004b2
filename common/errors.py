"""The hierarchy of errors that a user can cause. Each message is a single line."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class StrokewiseError(Exception):
    """The base class of errors that the user can fix. It is shown without a traceback."""


class InputError(StrokewiseError, ValueError):
    """A drawing, file or option is invalid.

    Attributes:
        reason: The message, without the source.
        source: The file and row of the invalid drawing, if known.
        id: That drawing's id, if known.
    """

    def __init__(self, reason: str, *, source: str | None = None, id: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.source = source
        self.id = id

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}" if self.source else self.reason


class LimitError(InputError):
    """The input exceeds a documented limit."""


class ModelError(StrokewiseError):
    """A model file cannot be read, or its engine cannot be prepared."""


class DeviceError(StrokewiseError):
    """The requested GPU cannot run the model."""


class ServiceError(StrokewiseError):
    """A server cannot be started or reached, or failed to handle a request."""


class MissingExtraError(StrokewiseError):
    """A feature needs an optional dependency group. The message gives the command to run.

    Args:
        extra: The name of the group in pyproject.toml.
        feature: What needs it, as the subject of the message.
    """

    def __init__(self, extra: str, feature: str) -> None:
        super().__init__(extra, feature)

    def __str__(self) -> str:
        extra, feature = self.args
        # This interpreter's pip finds strokewise installed, so it adds only the extra's libraries.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"strokewise[{extra}]"])
        if extra == "imaging":  # which is enough only if a server runs the picture model
            command += ", or 'strokewise[pictures]' to also run the picture model here"
        return f"{feature} needs the {extra} extra: run {command}"


@contextmanager
def require_extra(extra: str, feature: str = "this command") -> Iterator[None]:
    """Converts a `ModuleNotFoundError` in the block into `MissingExtraError(extra, feature)`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(extra, feature) from error
