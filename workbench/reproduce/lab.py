"""Where one seed's steps are run and kept."""

import io
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from arbitrator.secret import Secret
from encoderguard.devices import device_name, resolve_device
from encoderguard.errors import EncoderGuardError
from encoderguard.seeds import derive_seed
from encoderguard.storage.records import Record
from encoderguard.terminal.application import INTERRUPTED
from workbench.reproduce.servers import Servers
from workbench.reproduce.step import Step
from workbench.runtime.processes import own_settings


class Done(Record):
    description = "an experiment's step"

    title: str
    machine: str
    seconds: float
    figures: dict[str, float | None]


def secret_of(*purpose: object) -> Secret:
    return Secret.from_phrase(repr(purpose))


@dataclass(frozen=True)
class Lab:
    out: Path
    seed: int
    device: str
    servers: Servers

    def place(self, name: str) -> Path:
        return self.out.absolute() / "steps" / f"seed-{self.seed}" / name

    def folder(self, step: Step) -> Path:
        return self.place(step.name)

    def is_done(self, step: Step) -> bool:
        return (self.folder(step) / "step.json").exists()

    def result(self, step: Step) -> Done:
        return Done.read(self.folder(step) / "step.json")

    def lock(self, step: Step) -> BaseFileLock:
        (folder := self.place(step.workplace)).mkdir(parents=True, exist_ok=True)
        return FileLock(folder / ".step.lock")

    def perform(self, step: Step) -> None:
        """Once all that it needs is done."""
        (folder := self.folder(step)).mkdir(parents=True, exist_ok=True)
        started, log = time.monotonic(), folder / "step.log"
        try:
            with log.open("w", buffering=1) as stream, redirect_stderr(stream):
                figures = dict(step.run(self, folder))
        except EncoderGuardError as error:
            raise EncoderGuardError(f'In the step "{step.title}": {error} See {log}.') from error
        seconds = time.monotonic() - started
        done = Done(title=step.title, machine=self._machine(), seconds=seconds, figures=figures)
        done.write(folder / "step.json")

    def _machine(self) -> str:
        return f"{device_name(resolve_device(self.device))} with PyTorch {version('torch')}"

    def seed_for(self, step: Step) -> int:
        return derive_seed(self.seed, repr(step))

    def command(self, *words: object) -> dict[str, Any]:
        """One of the product's own, in this process, which has paid for the imports already."""
        from workbench.cli import commands

        with _set_to(self.device), redirect_stdout(io.StringIO()) as output:
            status = commands(args=[*map(str, words), "--json"], standalone_mode=False)
        # Typer turns Ctrl-C into a status, but it was meant for the whole run.
        if status == INTERRUPTED:
            raise KeyboardInterrupt
        return dict(json.loads(output.getvalue()))


@contextmanager
def _set_to(device: str) -> Iterator[None]:
    users = {name: os.environ.pop(name) for name in own_settings()}
    os.environ["ENCODERGUARD_DEVICE"] = device
    try:
        yield
    finally:
        del os.environ["ENCODERGUARD_DEVICE"]
        os.environ.update(users)
