"""Steps that buy answers from a real service, as a thief or as an honest customer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict

import numpy as np
from typing_extensions import override

from attacker_client.adaptive.tactics import Tactics
from attacker_client.steal import TheftSettings, steal
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.arrays import Floats
from encoderguard.evaluation import two_fold_probe
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.settings import COLLECTION_SIZE
from encoderguard.fingerprint.strength import CostMeter
from encoderguard.seeds import derive_seed
from service.ledger import open_ledger
from workbench.audit.local_service import ask_in_batches, local_service
from workbench.audit.records import Setting
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import Figures, Step, StepContext
from workbench.reproduce.steps.models import ModelStep, ServableStep
from workbench.reproduce.steps.vectors import EmbedStep, VectorsStep, caching_encoder
from workbench.runtime.servers import start_service

SLOTS = 1_000
"""How many slots the papers' experiments register and trace."""
_ACCOUNTS = 20


def buyer_slots(context: StepContext, count: int) -> list[int]:
    """Return the slots of the `count` accounts that buy. The service's other accounts are idle."""
    generator = np.random.default_rng(derive_seed(context.seed, "accounts"))
    return [int(slot) for slot in generator.permutation(max(count, _ACCOUNTS))[:count]]


@contextmanager
def _buyers(
    context: StepContext, served: ServableStep, count: int
) -> Iterator[list[EmbeddingsClient]]:
    """Serve a step's model on a loopback port, and yield the clients of `count` buyers."""
    files: dict[str, Any] = served.files_to_serve(context)
    slots, accounts = buyer_slots(context, count), range(max(count, _ACCOUNTS))
    with ExitStack() as stack:
        if served.is_served_from_cache:
            encoder = stack.enter_context(caching_encoder(files["encoder"], context))
            mark = Mark.of_registration(files["registration"])
            service = local_service(encoder, Setting(), context.seed, mark)
            open_account = stack.enter_context(service)  # It hands out the slots in order.
            by_slot = [open_account(None) for _ in accounts]
            yield [by_slot[slot] for slot in slots]
            return
        name = f"service-{context.seed}-{served.name}"
        server = context.servers.shared(name, partial(start_service, **files))
        ledger = open_ledger(server.state)
        for slot in accounts[len(ledger.accounts()) :]:
            ledger.create(f"account {slot}", slot=slot)
        keys = [ledger.rotate(f"account {slot}") for slot in slots]
        yield [stack.enter_context(EmbeddingsClient(server.url, key)) for key in keys]


@dataclass(frozen=True)
class PurchaseStep(VectorsStep):
    """Buys an answer for each image, with one account or with several in turn."""

    title_format = "buying the answers to {clean.images}"
    description_format = "Bought(seller={served}, clean={clean}, shares={shares})"

    served: ServableStep
    clean: EmbedStep
    """The victim's own embeddings of the images, which the service then finds in the cache."""
    shares: tuple[int, ...] = (1,)
    """How many images each account buys in its turn. With (0, 1) the second one buys all."""

    @property
    @override
    def shown(self) -> ImageSlice:
        return self.clean.images

    @override
    def compute(self, context: StepContext) -> Floats:
        pixels, answers = np.stack(list(self.shown.load())), self.clean.vectors(context) * np.nan
        turns = np.resize(np.repeat(np.arange(len(self.shares)), self.shares), len(pixels))
        with _buyers(context, self.served, len(self.shares)) as clients:
            for buyer in np.unique(turns):
                answers[turns == buyer] = ask_in_batches(clients[buyer], pixels[turns == buyer])
        return answers


class StealOptions(TypedDict, total=False):
    """The fields of `TheftSettings` that experiments set."""

    attack: str
    architecture: str
    epochs: int | None
    batch_size: int
    learning_rate: float
    fine_tune: bool


class TacticsOptions(TypedDict, total=False):
    """The fields of `Tactics` that experiments set. A teacher is a step, and is given apart."""

    views: int
    average_views: bool
    regress_pixels: int
    regress_curves: int
    cse: int
    teacher_share: float
    stolen_share: float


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

    def settings(self, context: StepContext) -> TheftSettings:
        """Return the options of `steal`, with a budget that pays for all of the queries."""
        queries, options = self.queries, self.options.copy()
        if self.backbone:
            options["architecture"] = str(self.backbone.bundle(context))
        return TheftSettings(queries if isinstance(queries, int) else len(queries), **options)

    @override
    def run(self, context: StepContext) -> None:
        images = None if isinstance(self.queries, int) else self.queries.load()
        out, run = self.bundle(context), context.run_options(self.own_seed(context))
        with _buyers(context, self.served, self.accounts) as clients:
            steal(clients, images, out, self.settings(context), run)


@dataclass(frozen=True, kw_only=True)
class TacticalStealStep(StealStep):
    """Copies a model with tactics that buy more, such as several views of an image."""

    description_format = (
        "Stolen(seller={served}, queries={queries}, options={options}, accounts={accounts}, "
        "backbone={backbone}, tactics={tactics})"
    )

    tactics: TacticsOptions

    @override
    def settings(self, context: StepContext) -> TheftSettings:
        plain, tactics = super().settings(context), Tactics(**self.tactics)
        budget = plain.budget * tactics.queries_per_image(self.accounts)
        return replace(plain, budget=budget, tactics=tactics)


@dataclass(frozen=True)
class CustomerCostStep(Step):
    """Measures what a customer loses by bought answers, against the victim's own embeddings.

    Its figures are `cosine`, `recall`, and the accuracies `clean probe` and `probe`.
    """

    title_format = "measuring what a customer loses on {bought.shown}"
    description_format = "Shopped(bought={bought})"

    bought: PurchaseStep

    @override
    def run(self, context: StepContext) -> Figures:
        clean, answers = self.bought.clean.vectors(context), self.bought.vectors(context)
        labels = self.bought.shown.load().require_labels()
        cost = CostMeter(clean[:COLLECTION_SIZE]).cost(answers[:COLLECTION_SIZE])
        return {
            "cosine": cost.cosine,
            "recall": cost.recall,
            "clean probe": two_fold_probe(clean, labels),
            "probe": two_fold_probe(answers, labels),
        }
