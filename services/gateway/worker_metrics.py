"""Adds up the Prometheus metrics of a gateway's workers, so that they look like one process's.

The library's multiprocess mode has no info metrics, callback gauges or process metrics.
"""

import threading
from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

# Samples whose names end like this describe what the workers have in common, and are not added.
_COMMON_SUFFIXES = ("_info", "_created", "_jobs", "_start_time_seconds", "_max_fds")


class WorkerMetrics(Collector):
    """The workers' latest metrics. It is thread-safe."""

    def __init__(self) -> None:
        self._metrics_by_worker: dict[int, list[Metric]] = {}
        self._retired_metrics: list[Metric] = []
        self._lock = threading.Lock()

    def update_worker(self, worker_index: int, metrics: list[Metric]) -> None:
        """Replaces a worker's metrics."""
        with self._lock:
            self._metrics_by_worker[worker_index] = metrics

    def retire_worker(self, worker_index: int) -> None:
        """Drops a dead worker's gauges. Its counts remain, as a decrease would read as a reset."""
        with self._lock:
            metrics = self._metrics_by_worker.pop(worker_index, [])
            counts = [metric for metric in metrics if metric.type in ("counter", "histogram")]
            self._retired_metrics = _merge_metrics([self._retired_metrics, counts])

    def collect(self) -> list[Metric]:
        """Returns the totals, for a scrape."""
        with self._lock:
            return _merge_metrics([*self._metrics_by_worker.values(), self._retired_metrics])


def _merge_metrics(metric_lists: Iterable[list[Metric]]) -> list[Metric]:
    merged: dict[str, Metric] = {}
    samples_by_metric: dict[str, dict[object, Sample]] = {}
    for metrics in metric_lists:
        for metric in metrics:
            merged.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
            samples = samples_by_metric.setdefault(metric.name, {})
            for sample in metric.samples:
                key = sample.name, *sample.labels.items()
                if previous := samples.get(key):
                    combine = min if sample.name.endswith(_COMMON_SUFFIXES) else sum
                    sample = sample._replace(value=combine((previous.value, sample.value)))
                samples[key] = sample
    for name, metric in merged.items():
        metric.samples = list(samples_by_metric[name].values())
    return list(merged.values())
