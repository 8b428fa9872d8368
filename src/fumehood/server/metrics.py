"""What the server counts, for Prometheus. No label holds text from a client."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from fumehood.sandbox.result import Result

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._runs = Counter(
            "fumehood_runs", "Finished runs.", ["tier", "language", "status"], registry=registry
        )
        self._seconds = Histogram(
            "fumehood_run_seconds", "The duration of runs.", buckets=_BUCKETS, registry=registry
        )
        self.refusals = Counter(
            "fumehood_refusals", "Requests that were refused.", ["type"], registry=registry
        )

    def watch(self, name: str, description: str, read: Callable[[], float]) -> None:
        Gauge(f"fumehood_{name}", description, registry=self.registry).set_function(read)

    def count(self, tier: str, language: str, result: Result) -> None:
        self._runs.labels(tier, language, result.status).inc()
        self._seconds.observe(result.duration)
