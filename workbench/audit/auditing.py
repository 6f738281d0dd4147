"""What every audit does: name its steps by what decides them, run them, and write its files."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Generic, TypeVar

from rich.table import Table

from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import find_attack
from encoderguard.api.routes import Route
from encoderguard.defences.owner_sample import require_enough
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import DataError, EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.storage.files import exclusive_use, write_atomically
from encoderguard.storage.records import Frozen, Record
from workbench.audit.bench import MOST_TESTED, PROBED, Images
from workbench.audit.estimating import Estimator
from workbench.audit.plan import Plan
from workbench.audit.records import Setting, Source
from workbench.audit.remembering import Remembering
from workbench.audit.steps import Result, Step, pending, run_steps
from workbench.runtime.steps import settings_hash

AUDIT_FILE, REPORT_FILE = "audit.json", "report.html"
Findings = TypeVar("Findings", bound=Record)


def stacked(parts: list[Step[Setting]]) -> Setting:
    settings = [part.result() for part in parts]
    defences = tuple(each for setting in settings for each in setting.defences)
    return Setting(emma=settings[0].emma if settings else None, defences=defences)


def _source(images: ImageSet) -> tuple[Source, int]:
    """With the number of distinct images."""
    hashes, labels = images.hashes(), () if images.labels is None else images.labels
    digest = hashlib.sha256("\n".join([*hashes, *map(str, labels)]).encode()).hexdigest()
    return Source(name=images.name, images=len(images), sha256=digest), len(set(hashes))


class Auditing(ABC, Generic[Findings]):
    """All that can be refused is refused on making one."""

    route: Route

    def __init__(
        self, encoder: Encoder, identity: str, images: Images, plan: Plan, out: Path
    ) -> None:
        self._images, self._plan, self._out = images, plan, out
        self._attacks = {name: find_attack(name) for name in plan.attacks}
        for name, attack in self._attacks.items():
            if attack.route != self.route:
                wanted = "a classifier" if attack.route == "classify" else "an encoder"
                raise EncoderGuardError(f"The attack {name} copies {wanted}, and this is not one.")
        start = copies.InitialCopy.of(plan.architecture, images.queries, None, encoder.device)
        (queries, distinct), (train, owned), (test, _) = (
            _source(each) for each in (images.queries, images.train, images.test)
        )
        require_enough(owned, images.train.name)
        if distinct < plan.budgets[-1] and not all(a.inventor for a in self._attacks.values()):
            raise DataError(
                f"{images.queries.name} has {distinct:,} distinct images, and the largest budget "
                f"is {plan.budgets[-1]:,}. Give more, or lower --budgets."
            )
        self._sources = {"queries": queries, "train": train, "test": test}
        self._common = [version("encoderguard"), identity, train.sha256, test.sha256]
        copy = start.pretrained.identity if start.pretrained else plan.architecture
        self._thieving = [queries.sha256, copy, plan.copying_effort]
        self._encoder = Remembering(encoder, out / "embeddings")
        probed = min(PROBED, train.images) + min(MOST_TESTED, test.images)
        self._estimator = Estimator(encoder, plan.architecture, images.queries, probed)
        self._steps: dict[Path, Step[Frozen]] = {}

    @abstractmethod
    def _record(self) -> Findings:
        """Once every step has run."""

    @abstractmethod
    def _present(self, findings: Findings) -> tuple[str, list[str | Table]]:
        """As a page, and for a terminal."""

    def _step(
        self,
        seed: int,
        title: str,
        decisive: list[object],
        kind: type[Result],
        measure: Callable[[], Result],
        seconds: Callable[[], float],
    ) -> Step[Result]:
        path = self._out / "steps" / f"{settings_hash(self._common, seed, decisive)}.json"
        step = Step(f"Seed {seed}: {title}.", path, kind, measure, seconds)
        self._steps.setdefault(path, step)
        return step

    def _folder_for(self, part: str, seed: int, decisive: list[object]) -> Path:
        name = f"{part.partition(':')[0]}-{settings_hash(self._common, seed, decisive)[:8]}"
        return self._out / "defences" / name

    def estimate(self) -> tuple[int, int, float]:
        """The steps in all, those that remain, and their seconds."""
        waiting = pending(list(self._steps.values()))
        return len(self._steps), len(waiting), sum(step.seconds() for step in waiting)

    def run(self) -> tuple[Findings, list[str | Table]]:
        """With what to tell a person."""
        with exclusive_use(self._out, "audit"):
            try:
                run_steps(list(self._steps.values()))
            finally:
                self._encoder.save()
            findings = self._record()
            page, text = self._present(findings)
            write_atomically(self._out / REPORT_FILE, page.encode())
            findings.write(self._out / AUDIT_FILE)
        return findings, text
