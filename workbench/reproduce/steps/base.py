"""What all steps share: their names, folders, seeds and logs, and the record of their results."""

import io
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, TypeAlias

from arbitrator.secret import Secret
from encoderguard.devices import device_name, resolve_device
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress, silent
from encoderguard.run_options import RunOptions
from encoderguard.seeds import derive_seed
from encoderguard.storage.files import writing_to
from encoderguard.storage.records import Record
from encoderguard.terminal.application import error_line
from encoderguard.terminal.progress import showing_progress
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.description import Described
from workbench.reproduce.steps.servers import Servers
from workbench.runtime.steps import CachedStep, settings_hash

Figures: TypeAlias = Mapping[str, float | None]
"""The numbers that a step measured, by name. None marks a score that does not apply."""


class StepRecord(Record):
    """The `step.json` in a step's folder, whose presence means that the step is done."""

    description = "an experiment's step"

    title: str
    machine: str
    seconds: float
    figures: dict[str, float | None]


@dataclass(frozen=True)
class StepContext:
    """What the steps of one seed run with: the output folder, the seed, a device and servers."""

    out: Path
    seed: int
    device: str
    servers: Servers
    progress: Progress = silent
    """Where the running step reports its progress."""

    @property
    def steps_folder(self) -> Path:
        """The folder that holds the folders of this seed's steps."""
        return self.out.absolute() / "steps" / f"seed-{self.seed}"

    def run_options(self, seed: int | None = None) -> RunOptions:
        """Return the options for a step's work, which may overwrite what an interrupted run left.

        Without a `seed` of its own, the work takes the run's.
        """
        seed = self.seed if seed is None else seed
        return RunOptions(seed, self.device, force=True, progress=self.progress)


@dataclass(frozen=True)
class Step(Described, ABC):
    """One piece of an experiment's work, which runs once for each seed.

    A step's fields are its settings, and the images and other steps that it needs. Steps with the
    same description share one result, even between experiments. The order of the keys in a field
    of options is part of the description.
    """

    title_format: ClassVar[str]
    """The step's title, with `{field}` for a field's value. A step may override `title` instead."""

    @property
    def title(self) -> str:
        """What the step does, as a phrase for the log: "importing hf:OWNER/NAME"."""
        return self.title_format.format_map(vars(self))

    @abstractmethod
    def run(self, context: StepContext) -> Figures | None:
        """Do the step's work, and return its figures if it measures any.

        The step's folder exists, and may hold what an interrupted run left.
        """

    @cached_property
    def name(self) -> str:
        """The name of the step's folder: its kind, and a hash of its description."""
        kind = self.description.partition("(")[0].lower()
        return f"{kind}-{settings_hash(version('encoderguard'), self.description)}"

    @property
    def locked_folder_name(self) -> str:
        """The name of the folder that the step locks while it runs. Usually that is its own."""
        return self.name

    def folder(self, context: StepContext) -> Path:
        """Return the folder of the step's files, its log and its record."""
        return context.steps_folder / self.name

    def own_seed(self, context: StepContext) -> int:
        """Return a seed for this step alone, derived from the run's seed."""
        return derive_seed(context.seed, self.description)

    def result(self, context: StepContext) -> StepRecord:
        """Read the record of a step that is done."""
        return self.cached(context).result()

    def figure(self, name: str, context: StepContext) -> float | None:
        """Return one figure of a step that is done."""
        return self.result(context).figures[name]

    def cached(self, context: StepContext) -> CachedStep[StepRecord]:
        """Return the step for one seed, in the form that `run_steps` takes."""
        return CachedStep(
            title=f"Seed {context.seed}: {self.title}",
            path=self.folder(context) / "step.json",
            record_type=StepRecord,
            compute=partial(self._run_with_log, context),
            needs=[need.cached(context) for need in self._needs],
            lock=context.steps_folder / self.locked_folder_name / ".step.lock",
        )

    def _run_with_log(self, context: StepContext) -> StepRecord:
        """Run the step, with its progress and log lines going to `step.log`."""
        started, log_path = time.monotonic(), self.folder(context) / "step.log"
        with writing_to(log_path):
            log_path.parent.mkdir(parents=True, exist_ok=True)
            # With no buffer to flush on closing, a full disk cannot hide the step's own error.
            log = io.TextIOWrapper(log_path.open("wb", buffering=0), write_through=True)
        with log, redirect_stderr(log):
            try:
                with showing_progress() as progress:
                    figures = dict(self.run(replace(context, progress=progress)) or {})
            except (EncoderGuardError, OSError) as error:
                message = f'In the step "{self.title}": {error_line(error)} See {log_path}.'
                raise EncoderGuardError(message) from error
        seconds = time.monotonic() - started
        machine = f"{device_name(resolve_device(context.device))} with PyTorch {version('torch')}"
        return StepRecord(title=self.title, machine=machine, seconds=seconds, figures=figures)

    @cached_property
    def _needs(self) -> list["Step"]:
        return [each for each in _field_values(self) if isinstance(each, Step)]

    @cached_property
    def with_all_needs(self) -> list["Step"]:
        """Every step that this one depends on, each once and after its own needs, then this one."""
        return [*in_dependency_order(self._needs), self]

    @cached_property
    def all_images(self) -> list[ImageSlice]:
        """The images of every step that this one depends on, and then its own."""
        values = (each for step in self.with_all_needs for each in _field_values(step))
        return [each for each in values if isinstance(each, ImageSlice)]


def _field_values(described: Described) -> Iterator[object]:
    """Yield the values in a step's fields, and those in any setting that has fields of its own."""
    for field in fields(described):
        value = getattr(described, field.name)
        for each in value if isinstance(value, tuple) else [value]:
            yield each
            if isinstance(each, Described) and not isinstance(each, Step):
                yield from _field_values(each)


def in_dependency_order(steps: Iterable[Step]) -> list[Step]:
    """Return the steps and all that they need, each once, and each after its needs."""
    return list({each.description: each for step in steps for each in step.with_all_needs}.values())


def reproducible_secret(*purpose: str | int) -> Secret:
    """Return an arbitrator's secret that `purpose` alone decides, so that a run can be repeated."""
    return Secret.from_phrase(repr(purpose))
