"""The server's Prometheus metrics."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from orchestra.server.jobs import JobResult

_BUCKETS = [0.005 * 2**power for power in range(17)]  # 5 ms to 328 s
_TOKEN_KINDS = ("input", "output", "cached", "pinned")


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.open_requests = Gauge(
            "orchestra_open_requests", "Requests running or waiting.", registry=self.registry
        )
        self.requests = self._counter("requests", "Ended requests; 499 is a hang-up.", "status")
        self.duration = self._histogram("request_duration", "Time to a successful reply's end.")
        self.first_chunk = self._histogram("time_to_first_chunk", "Time to a stream's first event.")
        self._tokens = self._counter("tokens", "Input includes cached; output, pinned.", "kind")
        self._passes = self._counter("passes", "Backbone passes that produced output.")
        self._cost = self._counter("cost_dollars", "What hosted models charged.")
        self._phases = self._counter("phase_seconds", "Time on runs' critical paths.", "phase")

    def count(self, route: str, job_result: JobResult) -> None:
        for kind in _TOKEN_KINDS:
            self._tokens.labels(route, kind).inc(getattr(job_result.usage, f"{kind}_tokens"))
        self._passes.labels(route).inc(job_result.usage.passes)
        self._cost.labels(route).inc(job_result.usage.cost)
        for phase, seconds in job_result.phases.items():
            if seconds > 0:
                self._phases.labels(route, phase).inc(seconds)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"orchestra_{name}", meaning, ["route", *labels], registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        name = f"orchestra_{name}_seconds"
        return Histogram(name, meaning, ["route"], buckets=_BUCKETS, registry=self.registry)
