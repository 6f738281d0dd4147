"""The demo's steps. Servers and training are child processes, and the rest is HTTP."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from arbitrator.client import ArbitratorClient
from arbitrator.dataset_inference.outcomes import MAX_REFERENCE_EPOCHS, Settings
from arbitrator.schemas import DEFAULT_LEVEL, Enrolment, Registration
from arbitrator.secret import Secret
from arbitrator.storage.registry import Registry
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import EncoderGuardError
from encoderguard.evaluation import evaluate
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.settings import MarkCost, QualityLimits
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, only, silent
from encoderguard.seeds import derive_seed
from service.ledger import open_ledger
from workbench.demo.shares import POOL, Shares
from workbench.demo.summary import Accounts, EmmaCost, Suspect
from workbench.operations.registration import RegistrationFile, registration_file
from workbench.runtime.flags import Words, flags
from workbench.runtime.processes import Child, Children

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
    """The dictionaries are by bundle: `owner`, `thief`, `emma-thief` and `independent`."""

    encoders: dict[str, Encoder]
    suspects: dict[str, Suspect]
    members: int
    queries: int
    cut_off: bool
    accounts: Accounts
    cost: MarkCost | None
    emma: EmmaCost | None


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
            emma = self._train_adapter()
            owned = replace(self.shares.pool, labels=None)
            draft = FingerprintDraft.fit(
                encoders["owner"], owned, QualityLimits(), self.seed, silent
            )
            register = partial(self._register, arbitrator, encoders["owner"], enrolment, draft)
            registration = register("service")

            logger.info(
                "2. The service sells marked answers to %d accounts, with budgets of %d images.",
                len(_ACCOUNTS),
                self.shares.budget,
            )
            ledger = open_ledger(self.scratch / "service")
            keys = {name: ledger.create(name, self.shares.budget) for name in _ACCOUNTS}
            culprit = _ACCOUNTS[derive_seed(self.seed, "culprit") % len(_ACCOUNTS)]
            url = self._start_service("service")

            logger.info("3. One of them spends its budget, and trains a copy from the answers.")
            queries = self._save("queries", self.shares.queries)
            thief = self._steal("thief", url, keys.pop(culprit), queries)
            trainers = {"independent": bystander, "thief": thief}
            self._shop(url, list(keys.values()))

            logger.info("4. Meanwhile, someone else trains an encoder on other images.")
            defended = {}
            if adapted := self._adapter_from(emma):
                logger.info("5. A second service turns EMMA on, and meets the same thief.")
                defended = {"emma-thief": register("emma-service", Adapter.load(self._adapter))}
                key = open_ledger(self.scratch / "emma-service").create("thief", self.shares.budget)
                url = self._start_service("emma-service", "--emma", self._adapter)
                trainers["emma-thief"] = self._steal("emma-thief", url, key, queries)

            logger.info("6. The owner files a claim against each encoder, as soon as it exists.")
            suspects = {"owner": self._accuse(arbitrator, registration, encoders["owner"], "leak")}
            for name, child in trainers.items():
                encoders[name] = self._collect(child)
                served_under = defended.get(name, registration)
                suspects[name] = self._accuse(arbitrator, served_under, encoders[name], name)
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
            emma=adapted,
        )

    def _register(
        self,
        arbitrator: ArbitratorClient,
        encoder: Encoder,
        enrolment: Enrolment,
        draft: FingerprintDraft,
        service: str,
        adapter: Adapter | None = None,
    ) -> RegistrationFile:
        issued = arbitrator.register(
            encoder,
            enrolment,
            DEFAULT_LEVEL,
            fingerprint=(draft.basis, DetectionSettings()),
            adapter=adapter,
        )
        registration = registration_file(issued, draft)
        registration.write(self.scratch / f"{service}.json", mode=0o600)
        return registration

    def _start_service(self, name: str, *more: object) -> str:
        # Exporting so small an encoder would take longer than all of its answers.
        serving = ["serve", "--encoder", self.scratch / "owner", "--engine", "torch"]
        serving += ["--registration", self.scratch / f"{name}.json", "--precision", "fp32"]
        return self._start_server(name, *serving, *more)

    @property
    def _adapter(self) -> Path:
        return self.scratch / "adapter"

    def _train_adapter(self) -> Child:
        pool, data = self.shares.pool, self.scratch / "pool.npz"
        labels = {} if pool.labels is None else {"labels": pool.labels.astype(str)}
        np.savez(data, allow_pickle=False, images=np.stack(list(pool)), **labels)
        command = ["emma", self.scratch / "owner", data, "--out", self._adapter]
        command += ["--keep-neighbours", "--effort", max(0.01, self.effort / 2)]
        command += ["--seed", self.seed, "--device", self.device]
        return self.children.start("emma", command, only(self.progress, Training="Training: EMMA"))

    def _adapter_from(self, emma: Child) -> EmmaCost | None:
        try:
            report = emma.report()
        except EncoderGuardError as error:  # A few dozen images may allow none.
            logger.warning(f"The demo goes on without EMMA. {error}")
            return None
        return EmmaCost(clean=report["clean"], adapted=report["adapted"], images=report["images"])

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
        Secret.from_phrase(f"demo {self.seed}").install(state)
        key = Registry(state).create_party("owner")
        return ArbitratorClient(self._start_server("arbitrator", "arbitrator", "serve"), key)

    def _training_options(self, name: str, epochs: int) -> Words:
        out, seed = self.scratch / name, derive_seed(self.seed, name)
        return flags(out=out, epochs=self._epochs(epochs), seed=seed, device=self.device)

    def _train(self, name: str, data: Path) -> Child:
        options = self._training_options(name, _SIMCLR_EPOCHS)
        command = ["train", data, "--batch-size", _SIMCLR_BATCH, *options]
        return self.children.start(name, command, only(self.progress, Training=f"Training: {name}"))

    def _steal(self, name: str, url: str, key: str, queries: Path) -> Child:
        command = ["steal", "--url", url, "--queries", queries]
        command += ["--budget", len(self.shares.queries)]
        command += self._training_options(name, _THIEF_EPOCHS)
        progress = only(self.progress, Querying=f"Querying: {name}", Training=f"Training: {name}")
        return self.children.start(name, command, progress, key=key)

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
