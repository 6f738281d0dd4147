"""Prometheus metrics. None names an account, since `/metrics` needs no key."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.images = Counter("encoderguard_images", "Images answered.", registry=self.registry)
        self.requests = Histogram(
            "encoderguard_request_seconds",
            "Time to the answer's first byte.",
            ["route", "status"],
            registry=self.registry,
        )
        self.batches = Histogram(
            "encoderguard_batch_images",
            "Images in each run of the encoder.",
            buckets=[2**power for power in range(9)],
            registry=self.registry,
        )

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"encoderguard_{name}", meaning, registry=self.registry).set_function(read)
