"""Measuring several servers in short turns, since a shared machine's speed drifts in a minute."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle

import numpy as np
from scipy import stats

from benchmarks import servers
from benchmarks.load import CLIENTS, Timing, measure
from encoderguard.arrays import Floats

Start = Callable[[], AbstractContextManager[servers.Server]]


@dataclass
class Timings:
    """One server's timing in each round, under `CLIENTS` clients and under a lone one."""

    busy: list[Timing] = field(default_factory=list)
    alone: list[Timing] = field(default_factory=list)

    @property
    def rates(self) -> Floats:
        """The requests a second under load, in each round."""
        return np.array([timing.requests_per_second for timing in self.busy])

    @property
    def lone_p50s(self) -> Floats:
        """The lone client's median wait in milliseconds, in each round."""
        return np.array([np.median(timing.latencies_ms) for timing in self.alone])


def run_in_turns(
    starts: Mapping[str, Start], bodies: Sequence[bytes], seconds: float, rounds: int
) -> dict[str, Timings]:
    """Start every server, and time each in turn while the others are paused."""
    results, photos = {name: Timings() for name in starts}, {name: cycle(bodies) for name in starts}
    with ExitStack() as running:
        started = {}
        for name, start in starts.items():
            server = started[name] = running.enter_context(start())
            measure(server.target(), photos[name], clients=CLIENTS, seconds=2)
            server.pause()
        for number in range(rounds):
            print(f"Round {number + 1} of {rounds}", file=sys.stderr)
            for name, server in started.items():
                load = partial(measure, server.target(), photos[name])
                with server.resumed():
                    results[name].busy.append(load(clients=CLIENTS, seconds=seconds))
                    results[name].alone.append(load(clients=1, seconds=seconds / 4))
    return results


def mean_ratio(values: Floats, baselines: Floats) -> str:
    """Format the geometric mean of each round's ratio to its baseline, with a 95% interval."""
    logs = np.log(values / baselines)
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    return f"{np.exp(logs.mean()):.3f} (95%: {low:.3f} to {high:.3f})"
