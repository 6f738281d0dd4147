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
from benchmarks.load import CLIENTS, Timing, answers_to, measure, send
from encoderguard.arrays import Floats
from encoderguard.embeddings import row_cosines
from encoderguard.terminal.output import show, table

Start = Callable[[], AbstractContextManager[servers.Server]]


@dataclass(frozen=True)
class Turns:
    """How each server is loaded. A turn outlasts `seconds` until every client has two answers."""

    seconds: float
    rounds: int
    clients: int = CLIENTS
    times_lone_client: bool = True


@dataclass
class Timings:
    """One server's timing in each round, under all the clients and under a lone one."""

    busy: list[Timing] = field(default_factory=list)
    alone: list[Timing] = field(default_factory=list)
    cpu_seconds_per_request: list[float] = field(default_factory=list)
    """The CPU time of the server's own processes under load, in each round."""
    answers: Floats | None = None
    """Its N×d answers to the bodies that were to be checked."""

    @property
    def rates(self) -> Floats:
        """The requests a second under load, in each round."""
        return np.array([timing.requests_per_second for timing in self.busy])

    @property
    def whole_turn_rates(self) -> Floats:
        """The requests a second over each whole turn, in which the queue also fills and empties.

        `rates` overstates a server so slow that a client gets only a few answers in a turn.
        """
        return np.array([timing.requests / timing.seconds for timing in self.busy])

    @property
    def lone_p50s(self) -> Floats:
        """The lone client's median wait in milliseconds, in each round."""
        return np.array([np.median(timing.latencies_ms) for timing in self.alone])


def run_in_turns(
    starts: Mapping[str, Start],
    bodies: Sequence[bytes],
    turns: Turns,
    checked: Sequence[bytes] = (),
) -> dict[str, Timings]:
    """Start every server, and time each in turn while the others are paused."""
    results, photos = {name: Timings() for name in starts}, {name: cycle(bodies) for name in starts}
    with ExitStack() as running:
        started = {}
        for name, start in starts.items():
            print(f"Starting {name}", file=sys.stderr)
            server = started[name] = running.enter_context(start())
            with server.resumed():
                # A server that compiles its model does so once for one image, and once for more.
                send(server.target(), bodies[:1], clients=1)
                measure(server.target(), photos[name], clients=turns.clients, seconds=2)
                if checked:
                    results[name].answers = answers_to(server.target(), checked)
        for number in range(turns.rounds):
            print(f"Round {number + 1} of {turns.rounds}", file=sys.stderr)
            for name, server in started.items():
                load, timings = partial(measure, server.target(), photos[name]), results[name]
                with server.resumed():
                    before = server.cpu_seconds()
                    timings.busy.append(busy := load(clients=turns.clients, seconds=turns.seconds))
                    used = server.cpu_seconds() - before
                    timings.cpu_seconds_per_request.append(used / busy.requests)
                    if turns.times_lone_client:
                        timings.alone.append(load(clients=1, seconds=turns.seconds / 4))
    return results


def print_comparison(results: Mapping[str, Timings]) -> None:
    """Print each server's throughput on single images, and its answers, beside the first's."""
    first, rows = next(iter(results.values())), []
    for name, timings in results.items():
        rates = timings.whole_turn_rates
        ratio = "1" if timings is first else mean_ratio(rates, first.whole_turn_rates)
        cpu_ms = 1000 * np.median(timings.cpu_seconds_per_request)
        rows.append([name, f"{np.median(rates):.2f}", ratio, f"{cpu_ms:.1f}"])
        if timings.answers is not None and first.answers is not None:
            cosines = row_cosines(timings.answers, first.answers)
            rows[-1] += [f"{cosines.mean():.5f}", f"{cosines.min():.5f}"]
    header = ["", "Images/s", "Ratio", "CPU ms an image", "Mean cosine", "Least cosine"]
    show({}, [table(header[: len(rows[0])], rows)], as_json=False)


def mean_ratio(values: Floats, baselines: Floats) -> str:
    """Format the geometric mean of each round's ratio to its baseline, with a 95% interval."""
    logs = np.log(values / baselines)
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    return f"{np.exp(logs.mean()):.3f} (95%: {low:.3f} to {high:.3f})"
