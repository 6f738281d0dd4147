"""The demo's five steps. Servers and training are child processes, and the rest is HTTP."""

import hashlib
import logging
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from arbitrator.client import ArbitratorClient
from arbitrator.fingerprint.results import Terms
from arbitrator.ownership.results import MAX_REFERENCE_EPOCHS, Settings
from arbitrator.registry import Registry
from arbitrator.secret import Secret
from arbitrator.wire import DEFAULT_LEVEL, Enrolment, Registration
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loading import load_encoder
from encoderguard.evaluation import evaluate
from encoderguard.fingerprint.terms import Allowance, Cost
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, only, silent
from encoderguard.seeds import derive_seed
from service.ledger import open_ledger
from workbench.children import Child, Children
from workbench.demo.shares import POOL, Shares
from workbench.demo.summary import Accounts, Suspect
from workbench.registering import Draft, RegistrationFile, file_of

logger = logging.getLogger(__name__)

_SIMCLR_EPOCHS = 120
_SIMCLR_BATCH = 64
_REFERENCE_EPOCHS = 50
_THIEF_EPOCHS = 15
_MAX_STRETCH = 4
_VIEWS = 32
_ACCOUNTS = [f"customer-{letter}" for letter in "abcdefghij"]
_PURCHASE = 200


@dataclass(frozen=True)
class Ending:
    """The dictionaries are by bundle: `owner`, `thief` and `independent`."""

    encoders: dict[str, Encoder]
    suspects: dict[str, Suspect]
    members: int
    queries: int
    cut_off: bool
    accounts: Accounts
    cost: Cost | None


@dataclass(frozen=True)
class Story:
    shares: Shares
    scratch: Path
    children: Children
    effort: float
    seed: int
    device: str
    progress: Progress

    def tell(self) -> Ending:
        with self._start_arbitrator() as arbitrator:
            logger.info("1. The owner enrols %d images, and trains on half.", len(self.shares.pool))
            reference_epochs = min(self._epochs(_REFERENCE_EPOCHS), MAX_REFERENCE_EPOCHS)
            settings = Settings(views=_VIEWS, references=1, reference_epochs=reference_epochs)
            enrolment = arbitrator.enrol(self.shares.pool, settings)
            arbitrator.download_training_set(enrolment, self.scratch / "training-set.zip")
            encoders = {
                "owner": self._collect(self._train("owner", self.scratch / "training-set.zip"))
            }
            # Step 4 depends on nothing, and takes the core that the owner has just left.
            bystander = self._train("independent", self._save("bystander", self.shares.bystander))
            registration = self._register(arbitrator, encoders["owner"], enrolment)

            logger.info(
                "2. The service sells marked answers to %d accounts, with budgets of %d images.",
                len(_ACCOUNTS),
                self.shares.budget,
            )
            ledger = open_ledger(self.scratch / "service")
            keys = {name: ledger.create(name, self.shares.budget) for name in _ACCOUNTS}
            culprit = _ACCOUNTS[derive_seed(self.seed, "culprit") % len(_ACCOUNTS)]
            # Exporting so small an encoder would take longer than all of its answers.
            serving = ["serve", "--encoder", self.scratch / "owner", "--engine", "torch"]
            serving += ["--registration", self.scratch / "registration.json"]
            url = self._start_server("service", *serving, "--precision", "fp32")

            logger.info("3. One of them spends its budget, and trains a copy from the answers.")
            thief = self._steal(url, keys.pop(culprit))
            self._shop(url, list(keys.values()))

            logger.info("4. Meanwhile, someone else trains an encoder on other images.")
            logger.info("5. The owner files a claim against each encoder, as soon as it exists.")
            suspects = {"owner": self._accuse(arbitrator, registration, encoders["owner"], "leak")}
            for name, child in (("independent", bystander), ("thief", thief)):
                encoders[name] = self._collect(child)
                suspects[name] = self._accuse(arbitrator, registration, encoders[name], name)
        names = {account.slot: account.name for account in ledger.accounts()}
        traced = suspects["thief"].verdict.traced or []
        return Ending(
            encoders,
            suspects,
            members=len(enrolment.training),
            queries=ledger.account(culprit).used,
            cut_off=thief.report()["cut_off"],
            accounts=Accounts(
                used={account.name: account.used for account in ledger.accounts()},
                thief=culprit,
                named=[names.get(each.slot) for each in traced],
            ),
            cost=registration.cost,
        )

    def _register(
        self, arbitrator: ArbitratorClient, encoder: Encoder, enrolment: Enrolment
    ) -> RegistrationFile:
        owned = replace(self.shares.pool, labels=None)
        draft = Draft.fit(encoder, owned, Allowance(), self.seed, silent)
        fingerprint = draft.basis, Terms()
        issued = arbitrator.register(encoder, enrolment, DEFAULT_LEVEL, fingerprint=fingerprint)
        registration = file_of(issued, draft)
        registration.write(self.scratch / "registration.json", mode=0o600)
        return registration

    def _shop(self, url: str, keys: list[str]) -> None:
        """The honest accounts each embed some images of their own."""
        for number, key in enumerate(keys):
            images = self.shares.test.select(slice(number, None, len(keys)))
            with EmbeddingsClient(url, key) as client:
                client.embed(np.stack(list(islice(images, _PURCHASE))))

    def _epochs(self, full: int) -> int:
        """Smaller shares get more passes, or training would end before anything is memorised."""
        stretch = min(_MAX_STRETCH, POOL / len(self.shares.pool))
        return max(1, round(full * self.effort * stretch))

    def _save(self, name: str, images: ImageSet) -> Path:
        path = self.scratch / f"{name}.npy"
        np.save(path, np.stack(list(images)))
        return path

    def _start_server(self, name: str, *command: object) -> str:
        """Returns its URL, once it is ready."""
        options = ["--port", 0, "--state", self.scratch / name, "--device", self.device]
        return str(self.children.start(name, [*command, *options], silent).report()["url"])

    def _start_arbitrator(self) -> ArbitratorClient:
        state = self.scratch / "arbitrator"
        # So that --seed fixes the split too. A real arbitrator draws its secret itself.
        Secret(key=hashlib.sha256(f"demo {self.seed}".encode()).hexdigest()).install(state)
        key = Registry(state).create_party("owner")
        return ArbitratorClient(self._start_server("arbitrator", "arbitrator", "serve"), key)

    def _training_options(self, name: str, epochs: int) -> list[object]:
        options = {
            "--out": self.scratch / name,
            "--epochs": self._epochs(epochs),
            "--seed": derive_seed(self.seed, name),
            "--device": self.device,
        }
        return [word for option in options.items() for word in option]

    def _train(self, name: str, data: Path) -> Child:
        options = self._training_options(name, _SIMCLR_EPOCHS)
        command = ["train", data, "--batch-size", _SIMCLR_BATCH, *options]
        return self.children.start(name, command, only(self.progress, Training=f"Training: {name}"))

    def _steal(self, url: str, key: str) -> Child:
        queries = self.shares.queries
        command = ["steal", "--url", url, "--queries", self._save("queries", queries)]
        command += ["--budget", len(queries), *self._training_options("thief", _THIEF_EPOCHS)]
        progress = only(self.progress, Querying="Querying: thief", Training="Training: thief")
        return self.children.start("thief", command, progress, key=key)

    def _collect(self, trainer: Child) -> Encoder:
        return load_encoder(trainer.report()["out"], device=self.device)

    def _accuse(
        self, arbitrator: ArbitratorClient, registration: Registration, suspect: Encoder, name: str
    ) -> Suspect:
        labels = self.shares.queries.labels
        accuracy = None
        if labels is not None and len(set(labels)) > 1:
            accuracy = evaluate(suspect, self.shares.queries, self.shares.test)
        progress = only(self.progress, **{"Scoring the suspect": f"Claim: {name}"})
        return Suspect(
            linear_probe=accuracy.linear_probe if accuracy else None,
            knn=accuracy.knn if accuracy else None,
            verdict=arbitrator.claim(registration, suspect, progress),
        )
