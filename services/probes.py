"""A plaintext gRPC port with only the health service: kubelet's probes have no TLS or token."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from strokewise.services.connection_limits import MONITORING_SHARE, get_grpc_options
from strokewise.services.network import DISABLE_REUSEPORT_OPTION, find_free_port, format_address


@contextmanager
def serve_probes(
    host: str, port: int | None, is_ready: Callable[[], bool], is_alive: Callable[[], bool]
) -> Iterator[None]:
    """Answers health checks on `host` and `port` for the duration of the block.

    Args:
        host: The address to bind.
        port: The port to bind, or None to serve nothing.
        is_ready: The status of the service `readiness`, and of the empty service name.
        is_alive: The status of the service `liveness`.

    Raises:
        ServiceError: `port` is in use.
    """
    if port is None:
        yield
        return
    checks = {"": is_ready, "readiness": is_ready, "liveness": is_alive}

    def handle_check(
        request: HealthCheckRequest, context: grpc.ServicerContext
    ) -> HealthCheckResponse:
        if request.service not in checks:
            context.abort(grpc.StatusCode.NOT_FOUND, "`service` must be readiness or liveness")
        return HealthCheckResponse(status="SERVING" if checks[request.service]() else "NOT_SERVING")

    handler: grpc.RpcMethodHandler[HealthCheckRequest, HealthCheckResponse] = (
        grpc.unary_unary_rpc_method_handler(
            handle_check, HealthCheckRequest.FromString, HealthCheckResponse.SerializeToString
        )
    )
    server = grpc.server(
        ThreadPoolExecutor(4),
        [grpc.method_handlers_generic_handler("grpc.health.v1.Health", {"Check": handler})],
        options=[
            DISABLE_REUSEPORT_OPTION,
            ("grpc.max_receive_message_length", 1024),
            *get_grpc_options(MONITORING_SHARE),
        ],
        maximum_concurrent_rpcs=64,
    )
    server.add_insecure_port(format_address(host, find_free_port(port, host, "--health-port")))
    server.start()
    try:
        yield
    finally:
        server.stop(None)
