"""The Python clients of `strokewise serve`."""

from strokewise.services.client.asynchronous import AsyncClient
from strokewise.services.client.ingestion import IngestionCalls
from strokewise.services.client.recognition import RecognitionCalls
from strokewise.services.client.training import TrainingCalls

__all__ = ["AsyncClient", "Client"]


class Client(RecognitionCalls, IngestionCalls, TrainingCalls):
    """A thread-safe connection to a gateway. Close it, or use it in a `with` block.

    Args:
        address: The gateway's `HOST:PORT`.
        timeout: The timeout of each call, in seconds.
        token: The bearer token, if the gateway requires one.
        tls: Whether to use TLS. By default it is on with `ca`, or with a `token` and any address
            but loopback.
        ca: A PEM certificate to trust instead of the public authorities.
        model: A bundled stroke model, such as `symbols`, to answer in place of the live model.

    Every method raises `InputError` for a bad argument, and `ServiceError` when the server is
    unavailable or refuses the call.
    """
