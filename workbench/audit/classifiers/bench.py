"""One seed's measurements of a classifier: its defences, customers and thieves."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.classifiers.classifier import Classifier, load_classifier
from encoderguard.classifiers.head import accuracy
from encoderguard.defences.classifier_cost import ClassifiedImages, ClassifierCost
from encoderguard.defences.emma.settings import DEFAULT_TIES
from encoderguard.defences.emma.transition import TRANSITION_FILE, Transition
from encoderguard.defences.emma.transition_game import learn_flows
from encoderguard.defences.emma.transition_search import scale_flows
from encoderguard.encoders.spec import MAX_DIMENSION
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress
from encoderguard.storage.record_arrays import Array
from encoderguard.storage.records import Frozen
from service.stages.defences.catalogue import FOR_PROBABILITIES, build_defences
from workbench.audit.bench import MOST_TESTED, Images
from workbench.audit.classifier_records import Copy
from workbench.audit.fitting import strongest_of
from workbench.audit.local_service import as_sent, buy_answers, open_market, scratch_context
from workbench.audit.plan import Plan, Thief, parts_of
from workbench.audit.records import Setting
from workbench.audit.thieves import Thieves

UNLEARNT = "ties-alone"
TIES = {
    "emma": DEFAULT_TIES,
    "emma-pairs": 2,
    "emma-no-ties": 1,
    "emma-all-tied": MAX_DIMENSION,
    UNLEARNT: DEFAULT_TIES,
}
_LADDERS = {"random-noise": np.arange(501) / 1000, "reverse-sigmoid": np.arange(20_001) / 10_000}


class Flows(Frozen):
    flows: Array


def is_fitted(part: str) -> bool:
    return part in TIES or part in _LADDERS


def check(defence: str, classifier: Classifier) -> dict[str, str]:
    """Refuse what `serve` would. Returns a hash of each part that is not fitted."""
    hashes = {}
    for place, part in enumerate(parts_of(defence)):
        name, _, value = part.partition(":")
        if place and name in TIES:
            raise EncoderGuardError(f"In {defence}, EMMA must come first, and only once.")
        if name == "emma" and value:
            (transition := Transition.load(Path(value))).require_made_for(classifier.head)
            hashes[part] = transition.identity
        elif name not in FOR_PROBABILITIES and part not in TIES:
            names = ", ".join([*TIES, *FOR_PROBABILITIES])
            raise EncoderGuardError(
                f"{part!r} is no defence of a classifier. Use {names}:MODULE:OBJECT."
            )
        elif not is_fitted(part):
            with scratch_context(classifier.encoder, 0) as context:
                hashes[part] = build_defences([part], context)[0].identity
    return hashes


@dataclass(frozen=True)
class ClassifierBench:
    classifier: Classifier
    images: Images
    plan: Plan
    seed: int
    progress: Progress

    @cached_property
    def _owned(self) -> ClassifiedImages:
        return ClassifiedImages.sample_of(
            self.classifier, self.images.train, self.seed, self.progress
        )

    @cached_property
    def _tested(self) -> ClassifiedImages:
        images = self.images.test.sample(MOST_TESTED, self.seed)
        clean = self.classifier.classify(images, self.progress)
        return ClassifiedImages(images, clean, self.classifier.head.targets(images))

    @cached_property
    def thieves(self) -> Thieves:
        return Thieves(self.images.queries, self.plan, self.seed, self.progress)

    def flows(self) -> Flows:
        owned, device = self._owned, self.classifier.encoder.device
        learnt = learn_flows(
            owned.images, owned.clean, self.plan.effort, self.seed, device, self.progress
        )
        return Flows(flows=learnt)

    def scale(self, flows: Floats, part: str, max_drop: float, folder: Path) -> Setting:
        matrix = scale_flows(flows, self._owned, max_drop, TIES[part]).matrix
        transition = Transition(classifier_identity=self.classifier.head.identity, matrix=matrix)
        transition.write(folder / TRANSITION_FILE, mode=0o600)
        return Setting(emma=str(folder))

    def fit(self, part: str, max_drop: float) -> Setting:
        """A baseline, or anything that has its value already."""
        name, _, value = part.partition(":")
        if part not in _LADDERS:
            return Setting(emma=value) if name == "emma" else Setting(defences=(part,))
        owned, ladder = self._owned, [f"{name}:{value}" for value in _LADDERS[name]]
        strongest = strongest_of(
            ladder,
            lambda change: owned.allows(change(owned.clean), max_drop),
            self.classifier.encoder,
            self.seed,
            self.progress,
        )
        return Setting(defences=(strongest,))

    def customers(self, setting: Setting) -> ClassifierCost:
        encoder, tested = self.classifier.encoder, self._tested
        with open_market(encoder, None, setting, self.seed, self.classifier.head) as open_account:
            return tested.cost(
                buy_answers(open_account(None), as_sent(tested.images, encoder), "classify")
            )

    def theft(self, setting: Setting, attack: str, budget: int) -> Copy:
        encoder, tested = self.classifier.encoder, self._tested
        with (
            open_market(encoder, None, setting, self.seed, self.classifier.head) as open_account,
            self.thieves.stealing(open_account, encoder, Thief(attack, attack), budget) as theft,
        ):
            answers = load_classifier(theft.out, device=str(encoder.device)).classify(tested.images)
        return Copy(
            accuracy=accuracy(answers, tested.targets),
            agreement=accuracy(answers, tested.clean.argmax(axis=1)),
            queries=theft.queries,
        )
