"""Steps that buy answers from a real service, as a thief or as an honest customer."""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import numpy as np
from typing_extensions import override

from attacker_client.steal import TheftSettings, steal_from_url
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.arrays import Floats
from encoderguard.encoders.loader import load_encoder
from encoderguard.evaluation import two_fold_probe
from encoderguard.fingerprint.settings import COLLECTION_SIZE
from encoderguard.fingerprint.strength import CostMeter
from encoderguard.seeds import derive_seed
from service.ledger import open_ledger
from workbench.audit.local_service import ask_in_batches
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import Figures, Step, StepContext
from workbench.reproduce.steps.models import ModelStep, ServableStep
from workbench.runtime.servers import start_service

SLOTS = 1_000
"""How many slots the experiments register and trace."""
_ACCOUNTS = 20


def buyer_slots(context: StepContext, count: int) -> list[int]:
    """Return the slots of the `count` accounts that buy. The service's other accounts are idle."""
    order = np.random.default_rng(derive_seed(context.seed, "accounts")).permutation(_ACCOUNTS)
    return [int(slot) for slot in order[:count]]


def _open_accounts(context: StepContext, served: ServableStep, count: int) -> tuple[str, list[str]]:
    """Serve a step's model, and return the service's URL and the keys of `count` buyers."""
    files: dict[str, Any] = served.files_to_serve(context)
    name = f"service-{context.seed}-{served.name}"
    server = context.servers.shared(name, partial(start_service, **files))
    ledger = open_ledger(server.state)
    for slot in range(len(ledger.accounts()), _ACCOUNTS):
        ledger.create(f"account {slot}", slot=slot)
    return server.url, [ledger.rotate(f"account {slot}") for slot in buyer_slots(context, count)]


def buy_with_each_account(
    context: StepContext, served: ServableStep, images: ImageSlice, accounts: int
) -> list[Floats]:
    """Buy the same images' embeddings with several accounts, and return an N×d array for each."""
    (url, keys), pixels = _open_accounts(context, served, accounts), np.stack(list(images.load()))
    answers = []
    for key in keys:
        with EmbeddingsClient(url, key) as client:
            answers.append(ask_in_batches(client, pixels))
    return answers


class StealOptions(TypedDict, total=False):
    """The fields of `TheftSettings` that experiments set."""

    attack: str
    architecture: str
    epochs: int | None
    batch_size: int
    learning_rate: float


@dataclass(frozen=True)
class StealStep(ModelStep):
    """Copies a model through its service, with the queries spread over `accounts` accounts."""

    description_format = (
        "Stolen(seller={served}, queries={queries}, options={options}, accounts={accounts}, "
        "backbone={backbone})"
    )

    served: ServableStep
    queries: ImageSlice | int
    """The images to send, or the budget of a data-free thief, who invents them."""
    options: StealOptions
    accounts: int = 1
    backbone: ModelStep | None = None
    """An encoder whose weights the copy starts from, in place of a fresh architecture."""

    @property
    @override
    def title(self) -> str:
        if isinstance(self.queries, int):
            return f"stealing with {self.queries:,} invented images"
        return f"stealing with {self.queries}"

    @override
    def run(self, context: StepContext) -> None:
        url, keys = _open_accounts(context, self.served, self.accounts)
        queries, options = self.queries, self.options.copy()
        if self.backbone:
            options["architecture"] = str(self.backbone.bundle(context))
        budget, data = (queries, None) if isinstance(queries, int) else (len(queries), queries.data)
        out, run = self.bundle(context), context.run_options(self.own_seed(context))
        steal_from_url(url, keys, data, out, TheftSettings(budget, **options), run)


@dataclass(frozen=True)
class CustomerCostStep(Step):
    """Measures what a customer loses by buying from `served`, against the victim's own embeddings.

    Its figures are `cosine`, `recall`, and the accuracies `clean probe` and `probe`.
    """

    title_format = "buying {images} as a customer"
    description_format = "Shopped(seller={served}, victim={victim}, images={images})"

    served: ServableStep
    victim: ModelStep
    images: ImageSlice

    @override
    def run(self, context: StepContext) -> Figures:
        images = self.images.load()
        (answers,) = buy_with_each_account(context, self.served, self.images, 1)
        clean = load_encoder(self.victim.bundle(context), device=context.device).embed(images)
        cost = CostMeter(clean[:COLLECTION_SIZE]).cost(answers[:COLLECTION_SIZE])
        return {
            "cosine": cost.cosine,
            "recall": cost.recall,
            "clean probe": two_fold_probe(clean, images.require_labels()),
            "probe": two_fold_probe(answers, images.require_labels()),
        }
