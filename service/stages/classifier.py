"""The stages of the classify route: the head, the transition matrix, and then the defences."""

from collections.abc import Sequence

from encoderguard.arrays import Floats
from encoderguard.classifiers.head import Head
from encoderguard.defences.emma.transition import Transition
from service.engines.engine import Engine
from service.stages.stage import Batch, Stage, UnlessExempt, run_stages


class ClassifierStage:
    """Turns embeddings into class probabilities, and runs the classifier's defences on them.

    Those defences find probabilities in a batch's `embeddings` and `clean`. `own_engine` is the
    engine of the classifier's encoder if that is not the served one, and is part of the identity.
    """

    name = "classifier"

    def __init__(
        self,
        head: Head,
        transition: Transition | None,
        defences: Sequence[Stage],
        own_engine: Engine | None,
    ) -> None:
        self._head = head
        if transition:
            transition.require_made_for(head)
            defences = [_TransitionStage(transition), *defences]
        self._stages = [UnlessExempt(defence) for defence in defences]
        engine_parts = [own_engine.precision, own_engine.calibration or ""] if own_engine else []
        self.identity = ",".join([head.identity, *engine_parts, *(d.identity for d in defences)])

    def __call__(self, batch: Batch) -> Floats:
        """Return the defended probabilities of the K classes, N×K."""
        clean = self._head.probabilities(batch.embeddings)
        return run_stages(self._stages, Batch(clean, batch.pixels, batch.slots, batch.exempt))


class _TransitionStage:
    """Applies EMMA's transition matrix to class probabilities."""

    name = "emma"

    def __init__(self, transition: Transition) -> None:
        self._transition, self.identity = transition, transition.identity

    def __call__(self, batch: Batch) -> Floats:
        return self._transition.apply(batch.embeddings)
