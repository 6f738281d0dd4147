"""The protocol's three steps, at a real arbitrator. Each starts from the last one's state."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from arbitrator.dataset_inference.outcomes import Outcome
from arbitrator.storage.registry import Registry
from arbitrator.verdicts.verdict import VERDICT_FILE, Verdict
from workbench.cli.enrolments import TRAINING_SET_FILE
from workbench.reproduce.datasets import Images
from workbench.reproduce.lab import Lab, secret_of
from workbench.reproduce.servers import Server
from workbench.reproduce.step import Figures, Step
from workbench.reproduce.steps.buying import thieves_slots
from workbench.reproduce.steps.encoders import Made, Seller, Stock
from workbench.runtime.flags import Words, flags

_SERVE = ("arbitrator", "serve")
_STATE, _PARTY, _REGISTRATION = "arbitrator", "owner", "registration.json"


def _access(server: Server) -> Words:
    return flags(url=server.url, key=Registry(server.state).rotate_key(_PARTY))


@contextmanager
def _arbitrator_for(step: Step, lab: Lab, after: Step | None) -> Iterator[Words]:
    """Its state stays in the step's folder."""
    state = lab.folder(step) / _STATE
    shutil.rmtree(state, ignore_errors=True)  # A second try would be drawn another split or key.
    if after:
        shutil.copytree(lab.folder(after) / _STATE, state)
    else:
        secret_of("arbitrator", lab.seed, repr(step)).install(state)
        Registry(state).create_party(_PARTY)
    with lab.servers.running(f"arbitrator-{lab.seed}-{step.name}", _SERVE, state) as server:
        yield _access(server)


@dataclass(frozen=True)
class Enrolled(Stock):
    pool: Images
    options: Words

    @property
    def title(self) -> str:
        return f"enrolling {self.pool}"

    def data(self, lab: Lab) -> Path:
        return lab.folder(self) / TRAINING_SET_FILE

    def run(self, lab: Lab, folder: Path) -> Figures:
        with _arbitrator_for(self, lab, None) as access:
            options = flags(out=folder, force=True)
            lab.command("enrol", self.pool.data, *access, *self.options, *options)
        return {}


@dataclass(frozen=True)
class Registered(Seller):
    victim: Made
    basis: Enrolled | Images

    @property
    def title(self) -> str:
        return f"registering an encoder with {self.all_images()[-1]}"

    def file(self, lab: Lab) -> Path:
        return lab.folder(self) / _REGISTRATION

    def serving(self, lab: Lab) -> Words:
        return (*self.victim.serving(lab), "--registration", self.file(lab))

    def run(self, lab: Lab, folder: Path) -> Figures:
        bundle = self.victim.bundle(lab)
        if isinstance(self.basis, Images):
            enrolled, basis = None, flags(data=self.basis.data)
        else:
            enrolled, basis = self.basis, flags(enrolment=lab.folder(self.basis))
        with _arbitrator_for(self, lab, enrolled) as access:
            options = flags(out=self.file(lab), seed=lab.seed, force=True)
            lab.command("register", bundle, *access, *basis, *options)
            if enrolled:  # The first claim trains the references, which later ones then find.
                lab.command("claim", self.file(lab), bundle, *access, "--out", folder, "--force")
        return {}


@dataclass(frozen=True)
class Claimed(Step):
    """Each test's log10 p under its name, the similarity scores, and who was named."""

    registration: Registered
    suspect: Made
    thieves: int = 1
    """How many accounts are guilty."""

    @property
    def title(self) -> str:
        return f"claiming, after {self.suspect.title}"

    def run(self, lab: Lab, folder: Path) -> Figures:
        registration = self.registration
        name, state = (
            f"arbitrator-{lab.seed}-{registration.name}",
            lab.folder(registration) / _STATE,
        )
        access = _access(lab.servers.kept(name, _SERVE, state))
        files = registration.file(lab), self.suspect.bundle(lab)
        lab.command("claim", *files, *access, *flags(out=folder, force=True))
        verdict, guilty = Verdict.read(folder / VERDICT_FILE), thieves_slots(lab, self.thieves)
        named = [each.slot in guilty for each in verdict.traced or ()]
        density = verdict.tests.get("density")
        return {
            "fingerprint": None,  # An encoder that cannot be marked is registered without one.
            **{name: test.log10_p for name, test in verdict.tests.items()},
            **verdict.similarity.model_dump(exclude={"notes"}),
            "density gap": density.mean_difference if isinstance(density, Outcome) else None,
            "verdict": verdict.log10_p,
            "matches": verdict.match is not None,
            "named": named.count(True),
            "innocents named": named.count(False),
        }
