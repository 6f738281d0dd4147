"""The paper's Gaussian mixture in few dimensions, which shows what its full size hides."""

from dataclasses import dataclass

import numpy as np
from sklearn.mixture import GaussianMixture
from typing_extensions import override

from arbitrator.dataset_inference.calibration import whitened_components
from arbitrator.dataset_inference.significance import normal_scores
from encoderguard.embeddings import unit_rows
from encoderguard.encoders.loader import load_encoder
from workbench.reproduce.steps.base import Figures, Step, StepContext
from workbench.reproduce.steps.victims import VariedVictimStep

COMPONENTS, DIMENSION = 10, 16
_RIDGE = 0.001


@dataclass(frozen=True)
class SmallMixtureStep(Step):
    """Fits a mixture to a victim's normalised embeddings of its whole pool, without the split.

    Its figure is the rank test's `statistic`, which is positive if the members are the likelier.
    """

    title_format = "fitting a mixture, after {victim.title}"
    description_format = "SmallMixture(victim={victim})"

    victim: VariedVictimStep

    @override
    def run(self, context: StepContext) -> Figures:
        pool, is_member = self.victim.pool_and_members(context)
        encoder = load_encoder(self.victim.bundle(context), device=context.device)
        rows = whitened_components(unit_rows(encoder.embed(pool)), DIMENSION)
        seed = np.random.default_rng(self.own_seed(context)).integers(2**32)
        mixture = GaussianMixture(COMPONENTS, reg_covar=_RIDGE, random_state=int(seed)).fit(rows)
        scores = mixture.score_samples(rows)
        return {"statistic": normal_scores(scores[is_member], scores[~is_member]).statistic}
