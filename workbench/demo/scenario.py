"""The demo's six steps. Servers and training run in child processes, and the rest is HTTP."""

import logging
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from arbitrator.client import ArbitratorClient
from arbitrator.dataset_inference.outcomes import MAX_REFERENCE_EPOCHS, InferenceSettings
from arbitrator.schemas import DEFAULT_LEVEL, Enrolment, Registration
from arbitrator.secret import Secret
from arbitrator.storage.registry import Registry
from attacker_client.steal import Theft, TheftSettings, steal_from_url
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.settings import AdapterSettings
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import EncoderGuardError
from encoderguard.evaluation import evaluate
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.settings import QualityLimits
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import only_stages, silent
from encoderguard.run_options import RunOptions
from encoderguard.seeds import derive_seed
from encoderguard.storage.files import atomic_write
from encoderguard.training.loop import Schedule
from service.ledger import open_ledger
from workbench.demo.datasets import POOL_SIZE, DemoImages
from workbench.demo.summary import Accounts, EmmaCost, Summary, Suspect
from workbench.operations.defences import FittedAdapter, fit_emma
from workbench.operations.encoders import TrainedEncoder, train_encoder
from workbench.operations.registration_file import RegistrationFile
from workbench.runtime.processes import Children
from workbench.runtime.servers import start_arbitrator, start_service

logger = logging.getLogger(__name__)

_SIMCLR_EPOCHS = 120
_SIMCLR_BATCH = 64
_REFERENCE_EPOCHS = 50
_THIEF_EPOCHS = 15
_MAX_EPOCH_FACTOR = 4
_VIEWS = 32
_ACCOUNTS = [f"customer-{letter}" for letter in "abcdefghij"]
_IMAGES_PER_CUSTOMER = 200

BUNDLE_OF_SUSPECT = {
    "leaked": "owner",
    "thief": "thief",
    "emma_thief": "emma-thief",
    "independent": "independent",
}
"""The folder of each suspect's bundle, by the suspect's field in `Summary`."""


@dataclass(frozen=True)
class Scenario:
    """One run of the demo, which keeps its working files in `scratch`."""

    images: DemoImages
    scratch: Path
    children: Children
    effort: float
    options: RunOptions

    def run(self, data: str) -> Summary:
        """Train, register and serve an encoder, steal it, and claim against every encoder.

        The summary records `data`. Its `seconds` are 0, for the caller to set when it is done.
        """
        pool, budget, seed = self.images.pool, self.images.budget, self.options.seed
        with self._start_arbitrator() as arbitrator:
            logger.info("1. The owner enrols %d images, and trains on half.", len(pool))
            reference_epochs = min(self._epochs(_REFERENCE_EPOCHS), MAX_REFERENCE_EPOCHS)
            settings = InferenceSettings(
                views=_VIEWS, references=1, reference_epochs=reference_epochs
            )
            enrolment = arbitrator.enrol(pool, settings)
            training_set = self.scratch / "training-set.zip"
            arbitrator.download_training_set(enrolment, training_set)
            owner = self._wait_for_encoder("owner", self._start_training("owner", training_set))
            # Step 4 depends on nothing, and takes the core that the owner's training has just left.
            other_images = self._save("independent", self.images.independent)
            independent = self._start_training("independent", other_images)
            emma = self._start_emma()
            unlabelled = replace(pool, labels=None)
            draft = FingerprintDraft.fit(owner, unlabelled, QualityLimits(), seed, silent)
            register = partial(self._register, arbitrator, owner, enrolment, draft)
            registration = register("service")

            logger.info(
                "2. The service sells marked answers to %d accounts, with budgets of %d images.",
                len(_ACCOUNTS),
                budget,
            )
            ledger = open_ledger(self.scratch / "service")
            keys = {name: ledger.create(name, budget, slot=n) for n, name in enumerate(_ACCOUNTS)}
            culprit = _ACCOUNTS[derive_seed(seed, "culprit") % len(_ACCOUNTS)]
            url = self._start_service("service")

            logger.info("3. One account spends its budget, and trains a copy from the answers.")
            queries = self._save("queries", self.images.queries)
            thief = self._start_theft("thief", url, keys.pop(culprit), queries)
            trainers: dict[str, Future[Any]] = {"independent": independent, "thief": thief}
            self._buy_as_honest_customers(url, list(keys.values()))
            logger.info("4. Meanwhile, someone else trains an encoder on other images.")

            registrations = dict.fromkeys(trainers, registration)
            if emma_cost := self._wait_for_emma(emma):
                logger.info("5. A second service turns EMMA on, and meets the same thief.")
                adapter = self.scratch / "adapter"
                registrations["emma-thief"] = register("emma-service", Adapter.load(adapter))
                key = open_ledger(self.scratch / "emma-service").create("thief", budget, slot=0)
                url = self._start_service("emma-service", adapter)
                trainers["emma-thief"] = self._start_theft("emma-thief", url, key, queries)

            logger.info("6. The owner files a claim against each encoder, as soon as it exists.")
            suspects = {"owner": self._claim(arbitrator, registration, owner, "leak")}
            for name, trainer in trainers.items():
                encoder = self._wait_for_encoder(name, trainer)
                suspects[name] = self._claim(arbitrator, registrations[name], encoder, name)

        names = {account.slot: account.name for account in ledger.accounts()}
        return Summary(
            data=data,
            seed=seed,
            seconds=0,
            pool=len(pool),
            test_images=len(self.images.test),
            members=len(enrolment.training),
            queries=ledger.account(culprit).used,
            cut_off=thief.result().cut_off,
            accounts=Accounts(
                used={account.name: account.used for account in ledger.accounts()},
                thief=culprit,
                named=[names.get(each.slot) for each in suspects["thief"].verdict.traced or []],
            ),
            cost=registration.cost,
            emma=emma_cost,
            **{field: suspects.get(bundle) for field, bundle in BUNDLE_OF_SUSPECT.items()},
        )

    def _start_arbitrator(self) -> ArbitratorClient:
        state = self.scratch / "arbitrator"
        Secret.from_phrase(f"demo {self.options.seed}").install(state)
        key = Registry(state).create_party("owner")
        url = start_arbitrator(self.children, "arbitrator", state, self.options.device)
        return ArbitratorClient(url, key)

    def _register(
        self,
        arbitrator: ArbitratorClient,
        encoder: Encoder,
        enrolment: Enrolment,
        draft: FingerprintDraft,
        service: str,
        adapter: Adapter | None = None,
    ) -> RegistrationFile:
        """Register the encoder, and save the file that the service of that name will mark with."""
        fingerprint = draft.basis, DetectionSettings.for_basis(draft.basis)
        issued = arbitrator.register(
            encoder, enrolment, DEFAULT_LEVEL, fingerprint=fingerprint, adapter=adapter
        )
        registration = RegistrationFile.of(issued, draft)
        registration.write(self.scratch / f"{service}.json", mode=0o600)
        return registration

    def _start_service(self, name: str, emma: Path | None = None) -> str:
        return start_service(
            self.children,
            name,
            self.scratch / name,
            self.options.device,
            encoder=self.scratch / "owner",
            registration=self.scratch / f"{name}.json",
            emma=emma,
        )

    def _start_training(self, name: str, data: Path) -> Future[TrainedEncoder]:
        schedule = Schedule(self._epochs(_SIMCLR_EPOCHS), _SIMCLR_BATCH)
        train = partial(train_encoder, data, self.scratch / name, schedule)
        return self.children.start(name, train, self._options_for(name))

    def _start_theft(self, name: str, url: str, key: str, queries: Path) -> Future[Theft]:
        settings = TheftSettings(len(self.images.queries), epochs=self._epochs(_THIEF_EPOCHS))
        steal = partial(steal_from_url, url, [key], str(queries), self.scratch / name, settings)
        return self.children.start(name, steal, self._options_for(name))

    def _options_for(self, name: str) -> RunOptions:
        """Give the child that trains the encoder `name` its own seed and its own progress bars."""
        stages = {stage: f"{stage}: {name}" for stage in ("Querying", "Training")}
        progress = only_stages(self.options.progress, **stages)
        seed = derive_seed(self.options.seed, name)
        return RunOptions(seed, self.options.device, progress=progress)

    def _wait_for_encoder(self, name: str, trainer: Future[Any]) -> Encoder:
        trainer.result()
        return load_encoder(self.scratch / name, device=self.options.device)

    def _start_emma(self) -> Future[Any]:
        pool, data = self.images.pool, self.scratch / "pool.npz"
        labels = {} if pool.labels is None else {"labels": pool.labels.astype(str)}
        with atomic_write(data) as file:
            np.savez(file, allow_pickle=False, images=np.stack(list(pool)), **labels)
        owner, out = self.scratch / "owner", self.scratch / "adapter"
        settings, effort = AdapterSettings(neighbours=True), max(0.01, self.effort / 2)
        fit = partial(fit_emma, owner, data, out, settings, effort=effort)
        progress = only_stages(self.options.progress, Training="Training: EMMA")
        return self.children.start("emma", fit, replace(self.options, progress=progress))

    def _wait_for_emma(self, emma: Future[Any]) -> EmmaCost | None:
        """Return the adapter's cost, or None if there is no adapter, as with a few dozen images."""
        try:
            fitted = emma.result()
        except EncoderGuardError as error:
            logger.warning(f"The demo goes on without EMMA. {error}")
            return None
        assert isinstance(fitted, FittedAdapter)
        return EmmaCost(clean=fitted.clean, adapted=fitted.adapted, images=fitted.images)

    def _buy_as_honest_customers(self, url: str, keys: list[str]) -> None:
        for number, key in enumerate(keys):
            images = self.images.test.select(slice(number, None, len(keys)))
            with EmbeddingsClient(url, key) as client:
                client.embed(np.stack(list(islice(images, _IMAGES_PER_CUSTOMER))))

    def _claim(
        self, arbitrator: ArbitratorClient, registration: Registration, suspect: Encoder, name: str
    ) -> Suspect:
        """Measure a suspect's accuracy, if the images have labels, and file a claim against it."""
        labels, accuracy = self.images.queries.labels, None
        if labels is not None and len(set(labels)) > 1:
            accuracy = evaluate(suspect, self.images.queries, self.images.test)
        progress = only_stages(self.options.progress, **{"Scoring the suspect": f"Claim: {name}"})
        return Suspect(
            linear_probe=accuracy.linear_probe if accuracy else None,
            knn=accuracy.knn if accuracy else None,
            verdict=arbitrator.claim(registration, suspect, progress),
        )

    def _epochs(self, at_full_size: int) -> int:
        """Scale epochs by the effort, and raise them for a small pool so that it is memorised."""
        factor = min(_MAX_EPOCH_FACTOR, POOL_SIZE / len(self.images.pool))
        return max(1, round(at_full_size * self.effort * factor))

    def _save(self, name: str, images: ImageSet) -> Path:
        path = self.scratch / f"{name}.npy"
        with atomic_write(path) as file:
            np.save(file, np.stack(list(images)))
        return path
