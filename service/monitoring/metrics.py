"""The service's Prometheus metrics. None names an account, since `/metrics` needs no key."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """The registry of one service, with the counters and histograms that every service has."""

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
        self.alerts = Counter(
            "encoderguard_alerts", "Alerts raised on accounts.", ["kind"], registry=self.registry
        )
        self._gauge_readers: dict[str, list[Callable[[], float]]] = {}

    def add_gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        """Add the gauge `encoderguard_NAME`, whose value is `read()` at each scrape.

        If several models add one gauge, it shows the largest of their values.
        """
        readers = self._gauge_readers.setdefault(name, [])
        readers.append(read)
        if len(readers) == 1:
            gauge = Gauge(f"encoderguard_{name}", description, registry=self.registry)
            gauge.set_function(lambda: max(each() for each in readers))
