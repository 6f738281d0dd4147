"""The stages of the classify route: head, transition matrix, and then the defences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from encoderguard.arrays import Floats
from encoderguard.classifiers.classifier import Classifier
from encoderguard.defences.emma.transition import Transition
from service.engines.engine import Engine
from service.stages.stage import Batch, Stage, UnlessExempt, run_stages


@dataclass(frozen=True)
class _Applying:
    name: str
    identity: str
    change: Callable[[Floats], Floats]

    def __call__(self, batch: Batch) -> Floats:
        return self.change(batch.embeddings)


class ClassifierStage:
    """One stage, from embeddings to answers. Its own stages see probabilities in their place."""

    name = "classifier"

    def __init__(
        self,
        classifier: Classifier,
        transition: Transition | None = None,
        defences: Sequence[Stage] = (),
        engine: Engine | None = None,
    ) -> None:
        """`engine` runs its encoder, unless that is the one whose embeddings are served."""
        self._head, self.engine = classifier.head, engine
        self.classes, self.preprocessing = self._head.classes, classifier.encoder.spec.preprocessing
        if transition:
            transition.require_made_for(self._head)
            defences = [_Applying("emma", transition.identity, transition.apply), *defences]
        self._stages = [UnlessExempt(defence) for defence in defences]
        running = [engine.precision, engine.calibration or ""] if engine else []
        self.identity = ",".join([self._head.identity, *running, *(d.identity for d in defences)])

    def __call__(self, batch: Batch) -> Floats:
        clean = self._head.probabilities(batch.embeddings)
        return run_stages(self._stages, Batch(clean, batch.pixels, batch.slots, batch.exempt))
