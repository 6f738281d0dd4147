"""A whole run: declare the experiments, run their steps, and write their tables and plots."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from encoderguard.devices import resolve_device
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import check_output_file, write_together
from encoderguard.storage.records import Record
from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.datasets import DatasetLoader, parse_data_options
from workbench.reproduce.design import Design
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import Preset
from workbench.reproduce.records import Reproduction
from workbench.reproduce.report.plots import draw_plot
from workbench.reproduce.report.tables import fill_tables, run_hash
from workbench.reproduce.report.text import as_markdown
from workbench.reproduce.steps.base import Step, StepContext, in_dependency_order
from workbench.reproduce.steps.servers import Servers
from workbench.runtime.processes import Children, signals_as_interrupts
from workbench.runtime.steps import CachedStep, run_steps

logger = logging.getLogger(__name__)

_MAX_DEFAULT_JOBS = 4


@dataclass(frozen=True)
class RunSettings:
    """Where a run keeps its files, and the seeds and device that its steps use."""

    out: Path
    seeds: range
    device: str

    @contextmanager
    def open_contexts(
        self, scratch: Path, threads: int, job: int = 1
    ) -> Iterator[list[StepContext]]:
        """Yield a context for each seed, and limit this process and its servers to `threads`.

        Jobs start servers of the same names, so each `job` has its own folder for their logs.
        """
        servers = Servers(scratch, self.out / "logs" / f"job-{job}", self.device, threads)
        with closing(servers), threadpool_limits(threads):
            yield [StepContext(self.out, seed, self.device, servers) for seed in self.seeds]


def declare(name: str, setup: ExperimentSetup) -> Design:
    """Return the design of the experiment `name`. This reads datasets, and runs no step."""
    module, function = EXPERIMENTS[name].declared_in.split(":")
    design: Design = getattr(import_module(f"{__package__}.experiments.{module}"), function)(setup)
    return design


def reproduce(
    names: Sequence[str],
    preset: Preset,
    settings: RunSettings,
    *,
    data: Sequence[str],
    may_download: bool,
    skip_unreadable: bool = False,
    jobs: int | None,
    force: bool,
    progress: Progress,
) -> list[Reproduction]:
    """Run experiments in `jobs` processes, write their files, and return their results.

    `data` holds the `NAME=DATA` of each dataset. Steps that are already done are not repeated.
    """
    is_on_cpu = resolve_device(settings.device).type == "cpu"  # It also applies a CPU quota.
    out, cores = settings.out, torch.get_num_threads()
    jobs = jobs or (min(cores, _MAX_DEFAULT_JOBS) if is_on_cpu else 1)
    threads = max(1, cores // jobs)
    check_output_file(out / "steps" / "any", force=True)
    loader = DatasetLoader(
        parse_data_options(data),
        out / "data",
        may_download=may_download,
        skip_unreadable=skip_unreadable,
    )
    designs = _measurable({name: declare(name, ExperimentSetup(preset, loader)) for name in names})
    steps = in_dependency_order(step for design in designs.values() for step in design.steps())
    with (
        signals_as_interrupts(),
        tempfile.TemporaryDirectory(prefix="encoderguard-reproduce-") as scratch,
        settings.open_contexts(Path(scratch), threads) as contexts,
    ):
        for name, design in designs.items():
            _check_output_files(out, name, run_hash(design, contexts), force=force)
        remaining = sum(not step.cached(each).is_done for each in contexts for step in steps)
        logger.info(f"{remaining} of {len(contexts) * len(steps)} steps remain.")
        with Children(out / "logs", threads=threads) as children:
            extra_job = partial(_run_extra_job, steps, settings, Path(scratch), threads)
            for number in range(2, min(jobs, remaining) + 1):
                children.start(f"job-{number}", partial(extra_job, number), RunOptions())
            run_for_each_seed(steps, contexts, progress, log=out / "logs" / "job-1.log")
        return [_write(name, each, preset, contexts, force=force) for name, each in designs.items()]


def run_for_each_seed(
    steps: Sequence[Step],
    contexts: Sequence[StepContext],
    progress: Progress,
    log: Path | None = None,
) -> None:
    """Run the steps that are not done, together with any other process that runs the same ones.

    `log` also gets the steps' titles. It is for the first job, whose output is the terminal's.
    """

    def announce(step: CachedStep[Record]) -> None:
        logger.info(f"{step.title}.")
        if log:
            with suppress(OSError), log.open("a") as file:
                file.write(f"{step.title}.\n")

    if log:
        log.unlink(missing_ok=True)
    run_steps([step.cached(each) for each in contexts for step in steps], announce, progress)


def _run_extra_job(
    steps: Sequence[Step],
    settings: RunSettings,
    scratch: Path,
    threads: int,
    job: int,
    run: RunOptions,
) -> None:
    """Take a share of a run's steps, in one of the child processes that `--jobs` adds."""
    with settings.open_contexts(scratch, threads, job) as contexts:
        run_for_each_seed(steps, contexts, run.progress)


def _measurable(designs: dict[str, Design]) -> dict[str, Design]:
    """Log what is substituted or left out, and return the designs that have a cell to measure."""
    cells = [cell for design in designs.values() for cell in design.cells()]
    reasons = list(dict.fromkeys(cell.left_out for cell in cells if cell.left_out))
    if not (kept := {name: design for name, design in designs.items() if design.steps()}):
        raise EncoderGuardError(f"No cell can be measured. {'; '.join(reasons)}.")
    for each in sorted({each for cell in cells for each in cell.substitutions}):
        logger.info(f"Substituted: {each}.")
    for reason in reasons:
        logger.info(f"Left out: {reason}.")
    for name in designs:
        if name not in kept:
            logger.warning(f"No cell of {name} can be measured, so it gets no table.")
    return kept


def _check_output_files(out: Path, name: str, basis: str, *, force: bool) -> None:
    """Refuse to overwrite an experiment's files, unless they came from the same seeds and steps."""
    record = out / f"{name}.json"
    is_same = not force and record.is_file() and Reproduction.read(record).basis == basis
    for path in (record, out / f"{name}.md", *out.glob(f"{name}.*.svg")):
        check_output_file(path, force=force or is_same)


def _write(
    name: str, design: Design, preset: Preset, contexts: Sequence[StepContext], *, force: bool
) -> Reproduction:
    """Write an experiment's JSON, Markdown and plots. Only `force` replaces existing files."""
    results, out = fill_tables(name, design, preset, contexts), contexts[0].out
    drawn = {f"{name}.{plot.name}.svg": draw_plot(plot, contexts) for plot in design.plots}
    plots = {file: each for file, each in drawn.items() if each}
    page = as_markdown(results, [(caption, file) for file, (caption, _) in plots.items()])
    files = {out / file: svg for file, (_, svg) in plots.items()}
    files |= {out / f"{name}.md": page.encode(), out / f"{name}.json": results.to_bytes()}
    write_together({path: each for path, each in files.items() if force or not path.exists()})
    return results
