"""Steps that buy answers from a real service."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.arrays import Floats
from encoderguard.encoders.loader import load_encoder
from encoderguard.evaluation import two_fold_probe
from encoderguard.fingerprint.settings import COLLECTION_SIZE
from encoderguard.fingerprint.strength import CostMeter
from encoderguard.seeds import derive_seed
from service.ledger import open_ledger
from workbench.audit.local_service import buy_answers
from workbench.reproduce.datasets import Images
from workbench.reproduce.lab import Lab
from workbench.reproduce.step import Figures, Step
from workbench.reproduce.steps.encoders import Made, Seller
from workbench.runtime.flags import Words, flags

_ACCOUNTS = 20


def thieves_slots(lab: Lab, count: int) -> list[int]:
    order = np.random.default_rng(derive_seed(lab.seed, "accounts")).permutation(_ACCOUNTS)
    return [int(slot) for slot in order[:count]]


def open_accounts(lab: Lab, seller: Seller, count: int) -> tuple[str, list[str]]:
    """The service's URL, and the keys of so many thieves among its accounts."""
    command = ["serve", *seller.serving(lab), *flags(engine="torch", precision="fp32")]
    server = lab.servers.kept(f"service-{lab.seed}-{seller.name}", command)
    ledger = open_ledger(server.state)
    for slot in range(len(ledger.accounts()), _ACCOUNTS):
        ledger.create(f"account {slot}")
    return server.url, [ledger.rotate(f"account {slot}") for slot in thieves_slots(lab, count)]


def buy_as_each(lab: Lab, seller: Seller, images: Images, accounts: int) -> list[Floats]:
    (url, keys), pixels = open_accounts(lab, seller, accounts), np.stack(list(images.load()))
    answers = []
    for key in keys:
        with EmbeddingsClient(url, key) as client:
            answers.append(buy_answers(client, pixels))
    return answers


@dataclass(frozen=True)
class Stolen(Made):
    seller: Seller
    queries: Images | int
    """A number is the budget of a thief who invents them."""
    options: Words
    accounts: int = 1
    backbone: Made | None = None

    @property
    def title(self) -> str:
        if isinstance(self.queries, int):
            return f"stealing with {self.queries:,} invented images"
        return f"stealing with {self.queries}"

    def run(self, lab: Lab, folder: Path) -> Figures:
        url, (key, *others) = open_accounts(lab, self.seller, self.accounts)
        if isinstance(self.queries, int):
            spending = flags(budget=self.queries)
        else:
            spending = flags(budget=len(self.queries), queries=self.queries.data)
        start = self.backbone.bundle(lab) if self.backbone else None
        access = flags(url=url, key=key, other_key=others, arch=start)
        return self.make(lab, "steal", *access, *spending, *self.options)


@dataclass(frozen=True)
class Shopped(Step):
    """What a seller's changes cost a customer."""

    seller: Seller
    victim: Made
    images: Images

    @property
    def title(self) -> str:
        return f"buying {self.images} as a customer"

    def run(self, lab: Lab, folder: Path) -> Figures:
        images, (answers,) = self.images.load(), buy_as_each(lab, self.seller, self.images, 1)
        clean = load_encoder(self.victim.bundle(lab), device=lab.device).embed(images)
        cost, labels = (
            CostMeter(clean[:COLLECTION_SIZE]).cost(answers[:COLLECTION_SIZE]),
            images.require_labels(),
        )
        return {
            "cosine": cost.cosine,
            "recall": cost.recall,
            "clean probe": two_fold_probe(clean, labels),
            "probe": two_fold_probe(answers, labels),
        }
