"""Enrolling, registering and claiming at a real arbitrator.

An enrolment or a registration keeps the arbitrator's state in its folder, and the step that follows
starts from a copy of that state.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from typing_extensions import override

from arbitrator.client import ArbitratorClient
from arbitrator.dataset_inference.outcomes import (
    CALIBRATED_DENSITY,
    COMBINED,
    InferenceOutcome,
    InferenceSettings,
)
from arbitrator.storage.registry import Registry
from encoderguard.encoders.encoder import Encoder
from workbench.operations.claims import file_claim
from workbench.operations.enrolment import TRAINING_SET_FILE, enrol_images
from workbench.operations.registration import register_encoder
from workbench.operations.registration_file import RegistrationFile
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import Figures, Step, StepContext, reproducible_secret
from workbench.reproduce.steps.models import ModelStep, ServableStep, TrainingSetStep
from workbench.reproduce.steps.purchases import SLOTS, buyer_slots
from workbench.reproduce.steps.servers import Server
from workbench.reproduce.steps.vectors import caching_encoder
from workbench.runtime.servers import start_arbitrator

logger = logging.getLogger(__name__)

_STATE_FOLDER, _PARTY = "arbitrator", "owner"


@cache
def _warn_of_earlier_enrolment(out: Path) -> None:
    logger.warning(
        f"An enrolment in {out} is from before the calibrated density and combined tests, so "
        "their cells are empty. To measure them, choose another --out."
    )


def _owner_client(server: Server) -> ArbitratorClient:
    return ArbitratorClient(server.url, Registry(server.state).rotate_key(_PARTY))


@contextmanager
def _own_arbitrator(
    step: Step, context: StepContext, after: Step | None
) -> Iterator[ArbitratorClient]:
    """Run an arbitrator with its state in the step's folder, as a copy of `after`'s or else new."""
    state = step.folder(context) / _STATE_FOLDER
    # On an interrupted run's state, the arbitrator would draw another split or key.
    shutil.rmtree(state, ignore_errors=True)
    for issued in step.folder(context).glob("*.pending"):
        issued.unlink()
    if after:
        shutil.copytree(after.folder(context) / _STATE_FOLDER, state)
    else:
        reproducible_secret("arbitrator", context.seed, step.description).install(state)
        Registry(state).create_party(_PARTY)
    name = f"arbitrator-{context.seed}-{step.name}"
    running = context.servers.running(name, start_arbitrator, state)
    with running as server, _owner_client(server) as client:
        yield client


@dataclass(frozen=True)
class EnrolStep(TrainingSetStep):
    """Has an arbitrator split a pool of images, and leaves the half that may be trained on."""

    title_format = "enrolling {pool}"
    description_format = (
        "Enrolled(pool={pool}, "
        "options=('--views', {views}, '--reference-epochs', {reference_epochs}))"
    )

    pool: ImageSlice
    views: int
    reference_epochs: int

    @override
    def training_set(self, context: StepContext) -> Path:
        return self.folder(context) / TRAINING_SET_FILE

    @override
    def run(self, context: StepContext) -> None:
        settings = InferenceSettings(views=self.views, reference_epochs=self.reference_epochs)
        with _own_arbitrator(self, context, after=None) as client:
            enrol_images(client, self.pool.data, self.folder(context), settings, force=True)


@dataclass(frozen=True)
class RegisterStep(ServableStep):
    """Registers a victim, which is then served with its fingerprint."""

    description_format = "Registered(victim={victim}, basis={probes})"

    victim: ModelStep
    probes: EnrolStep | ImageSlice
    """The victim's enrolment, or without one the images that the fingerprint is fitted on."""

    @property
    @override
    def title(self) -> str:
        return f"registering an encoder with {self.all_images[-1]}"

    def file(self, context: StepContext) -> Path:
        """Return the path of the owner's registration file."""
        return self.folder(context) / "registration.json"

    def client(self, context: StepContext) -> ArbitratorClient:
        """Return the owner's client of an arbitrator that holds the finished registration."""
        name, state = f"arbitrator-{context.seed}-{self.name}", self.folder(context) / _STATE_FOLDER
        return _owner_client(context.servers.shared(name, start_arbitrator, state))

    @override
    def files_to_serve(self, context: StepContext) -> dict[str, Path]:
        return self.victim.files_to_serve(context) | {"registration": self.file(context)}

    def _options(self, context: StepContext) -> dict[str, Any]:
        """Return the arguments of `register_encoder` that differ between kinds of registration."""
        return {"slots": SLOTS, "run": context.run_options()}

    @override
    def run(self, context: StepContext) -> None:
        bundle, folder = self.victim.bundle(context), self.folder(context)
        enrolment = self.probes if isinstance(self.probes, EnrolStep) else None
        victim: AbstractContextManager[Path | Encoder] = (
            caching_encoder(bundle, context) if self.is_served_from_cache else nullcontext(bundle)
        )
        with victim as encoder, _own_arbitrator(self, context, after=enrolment) as client:
            registered = register_encoder(
                client,
                encoder,
                self.file(context),
                enrolment=enrolment.folder(context) if enrolment else None,
                data=self.probes.data if isinstance(self.probes, ImageSlice) else None,
                **self._options(context),
            )
            if enrolment:  # The first claim trains the reference encoders, which later ones reuse.
                file_claim(client, registered, bundle, folder, context.progress)


@dataclass(frozen=True)
class DefaultRegisterStep(RegisterStep):
    """Registers a victim with the defaults of `register`, which include 100,000 slots."""

    description_format = (
        "Marked(victim={victim}, basis={probes}, embedding_only={embedding_only}, "
        "shadows={shadows}, number={number})"
    )
    is_served_from_cache = True

    embedding_only: bool = False
    shadows: tuple[ModelStep, ...] = ()
    """The backbones of the shadow panel."""
    number: int = 1
    """Registrations that differ only in this number have another basis and another key."""

    @property
    @override
    def title(self) -> str:
        return f"registering an encoder with {self.probes}, after {self.victim.title}"

    @override
    def _options(self, context: StepContext) -> dict[str, Any]:
        return {
            "embedding_only": self.embedding_only,
            "shadows": [each.bundle(context) for each in self.shadows],
            "run": context.run_options(self.own_seed(context)),
        }


@dataclass(frozen=True)
class ClaimStep(Step):
    """Files a claim against a suspect.

    Its figures are log10 of p under each test's name and under `verdict`, `TEST statistic`
    for dataset inference, the similarity scores, and how many guilty and innocent accounts the
    verdict names.
    """

    title_format = "claiming, after {suspect.title}"
    description_format = (
        "Claimed(registration={registration}, suspect={suspect}, thieves={guilty_accounts})"
    )

    registration: RegisterStep
    suspect: ModelStep
    guilty_accounts: int = 1
    """How many accounts bought the answers that the suspect was trained on."""

    @override
    def figure(self, name: str, context: StepContext) -> float | None:
        """Return a figure, or None for a test that is newer than the stored enrolment."""
        is_later_test = name.startswith((CALIBRATED_DENSITY, COMBINED))
        if is_later_test and COMBINED not in self.result(context).figures:
            _warn_of_earlier_enrolment(context.out)
            return None
        return super().figure(name, context)

    @override
    def run(self, context: StepContext) -> Figures:
        registered = RegistrationFile.read(self.registration.file(context))
        suspect, out = self.suspect.bundle(context), self.folder(context)
        with self.registration.client(context) as client:
            verdict, _ = file_claim(client, registered, suspect, out, context.progress)
        guilty = buyer_slots(context, self.guilty_accounts)
        is_guilty = [each.slot in guilty for each in verdict.traced or ()]
        assert verdict.similarity  # Only a claim on a file or on class scores has none.
        density = verdict.tests.get("density")
        gap = density.mean_difference if isinstance(density, InferenceOutcome) else None
        return {
            "fingerprint": None,  # An encoder that cannot be marked is registered without one.
            **{name: test.log10_p for name, test in verdict.tests.items()},
            **{f"{name} statistic": test.statistic for name, test in verdict.inference.items()},
            **verdict.similarity.model_dump(exclude={"notes"}),
            "density gap": gap,
            "verdict": verdict.log10_p,
            "matches": verdict.match is not None,
            "named": is_guilty.count(True),
            "innocents named": is_guilty.count(False),
        }
