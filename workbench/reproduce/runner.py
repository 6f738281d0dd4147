"""A whole run: declare the experiments, work through their steps, and write their files."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from encoderguard.devices import resolve_device
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress, silent
from encoderguard.storage.files import check_output_file, write_atomically
from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.datasets import DatasetLoader, read_places
from workbench.reproduce.downloading import download
from workbench.reproduce.drawing import draw
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.lab import Lab
from workbench.reproduce.presets import Preset
from workbench.reproduce.records import Reproduction, basis_of, fill
from workbench.reproduce.scheduling import in_order, work_through
from workbench.reproduce.servers import Servers
from workbench.reproduce.sheet import Sheet
from workbench.reproduce.step import Step
from workbench.reproduce.wording import as_markdown
from workbench.runtime.flags import flags
from workbench.runtime.processes import Children, signals_as_interrupts

logger = logging.getLogger(__name__)

_MOST_JOBS = 4


@dataclass(frozen=True)
class Request:
    names: Sequence[str]
    data: Sequence[str]
    preset: Preset
    download: bool
    out: Path
    seeds: range
    device: str

    def sheets(self) -> dict[str, Sheet]:
        fetch = download if self.download else None
        cast = ExperimentSetup(
            self.preset, DatasetLoader(read_places(self.data), self.out / "data", fetch)
        )
        return {name: declare(name, cast) for name in self.names}

    def as_command(self) -> list[object]:
        options = flags(
            data=list(self.data),
            preset=self.preset.name,
            fraction=self.preset.fraction,
            download=self.download,
            no_download=not self.download,
            out=self.out,
            seed=self.seeds.start,
            seeds=len(self.seeds),
            device=self.device,
        )
        return ["reproduce", *self.names, *options]


def declare(name: str, cast: ExperimentSetup) -> Sheet:
    module, function = EXPERIMENTS[name].declared_in.split(":")
    sheet: Sheet = getattr(import_module(f"{__package__}.experiments.{module}"), function)(cast)
    return sheet


@contextmanager
def open_labs(request: Request, scratch: Path, threads: int) -> Iterator[list[Lab]]:
    servers = Servers(scratch, request.out / "logs", request.device, threads)
    with closing(servers), threadpool_limits(threads):
        yield [Lab(request.out, seed, request.device, servers) for seed in request.seeds]


def _steps_of(sheets: dict[str, Sheet]) -> list[Step]:
    return in_order(step for sheet in sheets.values() for step in sheet.steps())


def help_with(request: Request, scratch: Path) -> None:
    """As one of a run's further processes."""
    with open_labs(request, scratch, torch.get_num_threads()) as labs:
        work_through(_steps_of(request.sheets()), labs, silent)


def reproduce(
    request: Request, *, jobs: int | None, force: bool, progress: Progress
) -> list[Reproduction]:
    cores, is_on_cpu = torch.get_num_threads(), resolve_device(request.device).type == "cpu"
    jobs = jobs or (min(cores, _MOST_JOBS) if is_on_cpu else 1)
    check_output_file(request.out / "steps" / "any", force=True)
    sheets, threads = _measurable(request.sheets()), max(1, cores // jobs)
    with (
        signals_as_interrupts(),
        tempfile.TemporaryDirectory(prefix="encoderguard-reproduce-") as scratch,
        open_labs(request, Path(scratch), threads) as labs,
    ):
        for name, sheet in sheets.items():
            _check_files(request.out, name, basis_of(sheet, labs), force=force)
        steps = _steps_of(sheets)
        remaining = sum(not lab.is_done(step) for lab in labs for step in steps)
        logger.info(f"{remaining} of {len(labs) * len(steps)} steps remain.")
        with Children(request.out / "logs", threads=threads) as children:
            for number in range(1, min(jobs, remaining)):
                command = [*request.as_command(), "--helping", scratch]
                children.start(f"job-{number + 1}", command, silent)
            work_through(steps, labs, progress)
        return [_write(name, sheet, request, labs, force) for name, sheet in sheets.items()]


def _measurable(sheets: dict[str, Sheet]) -> dict[str, Sheet]:
    """Those that have a cell to measure. It tells what is missing before any work is done."""
    cells = [cell for sheet in sheets.values() for cell in sheet.cells()]
    lacks = list(dict.fromkeys(cell.lack for cell in cells if cell.lack))
    if not (kept := {name: sheet for name, sheet in sheets.items() if sheet.steps()}):
        raise EncoderGuardError(f"No cell can be measured. {'; '.join(lacks)}.")
    for each in sorted({each for cell in cells for each in cell.substitutions}):
        logger.info(f"Substituted: {each}.")
    for lack in lacks:
        logger.info(f"Left out: {lack}.")
    for name in sheets:
        if name not in kept:
            logger.warning(f"No cell of {name} can be measured, so it gets no table.")
    return kept


def _check_files(out: Path, name: str, basis: str, *, force: bool) -> None:
    """The files of the very same run are no obstacle."""
    record = out / f"{name}.json"
    is_same = not force and record.is_file() and Reproduction.read(record).basis == basis
    for path in (record, out / f"{name}.md", *out.glob(f"{name}.*.svg")):
        check_output_file(path, force=force or is_same)


def _write(name: str, sheet: Sheet, request: Request, labs: list[Lab], force: bool) -> Reproduction:
    results = fill(name, sheet, request.preset, labs)
    drawn = {f"{name}.{plot.name}.svg": draw(plot, labs) for plot in sheet.plots}
    plots = {file: each for file, each in drawn.items() if each}
    page = as_markdown(results, [(text, file) for file, (text, _) in plots.items()])
    files = {f"{name}.json": results.to_bytes(), f"{name}.md": page.encode()}
    for file, content in (files | {file: svg for file, (_, svg) in plots.items()}).items():
        if force or not (request.out / file).exists():
            write_atomically(request.out / file, content)
    return results
