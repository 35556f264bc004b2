"""The gateway's Prometheus metrics. No label value comes from a client."""

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Info, start_http_server
from prometheus_client.registry import Collector

from strokewise.services.connection_limits import limit_metrics_server
from strokewise.services.network import find_free_port

_LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

CALLS = Counter("strokewise_calls", "Calls that have ended.", ["method", "status"])
CALL_SECONDS = Histogram(
    "strokewise_call_seconds", "How long calls took.", ["method"], buckets=_LATENCY_BUCKETS_SECONDS
)
BATCH_SKETCHES = Histogram(
    "strokewise_batch_sketches", "Sketches in a batch.", buckets=[2**n for n in range(10)]
)
QUEUED_SKETCHES = Gauge("strokewise_queued_sketches", "Sketches that wait for a batch.")
MODEL_INFO = Info("strokewise_model", "The model that this gateway answers with.")
JOBS = Gauge("strokewise_jobs", "Training jobs in the database.", ["state"])
INGESTED_DRAWINGS = Counter("strokewise_ingested_drawings", "Drawings that were sent.", ["outcome"])
TRITON_BATCHES = Counter(
    "strokewise_triton_batches", "Batches that a Triton server has scored.", ["replica"]
)


def start_metrics_server(host: str, port: int, collector: Collector = REGISTRY) -> None:
    """Serves `collector` on a daemon thread. Raises `ServiceError` if `port` is in use."""
    server, _ = start_http_server(find_free_port(port, host, "--metrics-port"), host, collector)
    limit_metrics_server(server)
