"""From bought answers to what a copy is trained on, through each of the thief's tactics."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np

from attacker_client.adaptive import collusion, cse, embeddings, regression
from attacker_client.adaptive.tactics import Tactics
from attacker_client.adaptive.teacher import mixed_with_teacher
from attacker_client.queries.purchase import Purchase
from attacker_client.queries.selection import Queries
from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.progress import as_stage
from encoderguard.run_options import RunOptions
from encoderguard.seeds import derive_seed

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Teacher:
    """A public encoder, and the images that it labels in place of the service, if any."""

    encoder: Encoder
    unbought: ImageSet | None

    @classmethod
    def load(
        cls, images: ImageSet, queries: Queries, tactics: Tactics, run: RunOptions
    ) -> Self | None:
        """Load the tactics' teacher, if they have one, and read its share of the thief's images."""
        if tactics.teacher is None:
            return None
        wanted = tactics.unbought_images(tactics.answers_to(queries.image_count))
        unread = images.select(slice(queries.images_read, None))
        if len(unread) < wanted:
            raise DataError(
                f"--stolen-share {tactics.stolen_share:g} needs {wanted:,} images beside the "
                f"{queries.image_count:,} to buy, and {images.name} has {len(unread):,} more. "
                "Raise it, lower --budget, or give more --queries."
            )
        encoder = load_encoder(tactics.teacher, device=run.device)
        if not wanted:
            return cls(encoder, None)
        preprocessing = Preprocessing.square(queries.pixels.shape[1])
        pixels = preprocessing.prepare_all(unread.select(slice(wanted)), run.progress)
        return cls(encoder, ImageSet.from_array(pixels))


def training_data(
    purchase: Purchase, tactics: Tactics, teacher: Teacher | None, run: RunOptions
) -> tuple[ImageSet, Floats]:
    """Return the images to train on, and their N×d answers as the tactics transform them."""
    images, answers = purchase.images, _merge_accounts(purchase.answers, tactics)
    if tactics.discard_noisy:
        rows = np.flatnonzero(embeddings.resemble_first_answers(answers))
        logger.info("%d of %d answers look noisy.", len(answers) - len(rows), len(answers))
        images, answers = images.select(rows), answers[rows]
    if tactics.regress_pixels is not None:
        seed = derive_seed(run.seed, "pixel features")
        answers = regression.without_pixel_features(images, answers, seed, tactics.regress_pixels)
    if tactics.regress_curves:
        seed = derive_seed(run.seed, "curves")
        answers = regression.without_curves(answers, tactics.regress_curves, seed)
    if teacher is None:
        return images, _filter(answers, tactics)

    if teacher.unbought:  # A thief that was cut off needs fewer of them to keep its share.
        unbought = teacher.unbought.select(slice(tactics.unbought_images(len(answers))))
        images = ImageSet.join([images, unbought], name=images.name)
    public = teacher.encoder.embed(images, as_stage(run.progress, "Running the teacher"))
    of_bought = public[: len(answers)]
    require_informative(of_bought, teacher.encoder.name)
    if tactics.cse:
        seed = derive_seed(run.seed, "clusters")
        answers = cse.without_suspicious_directions(answers, of_bought, tactics.cse, seed)
    answers = _filter(answers, tactics)
    if tactics.mixes_with_teacher:
        align = tactics.align or "rotation"
        answers = mixed_with_teacher(answers, public, tactics.teacher_share, align)
    return images, answers


def _merge_accounts(by_account: Floats, tactics: Tactics) -> Floats:
    """Turn A accounts' A×N×d answers to the same images into one N×d array."""
    if tactics.compare_accounts and collusion.are_same(by_account):
        logger.warning("The accounts got the same answers, so comparing them changes nothing.")
    if tactics.compare_accounts == "drop":
        return collusion.without_differences(by_account, tactics.max_differences)
    if tactics.compare_accounts == "regress":
        return collusion.without_shared_features(by_account, tactics.max_differences)
    mean: Floats = by_account.mean(axis=0)
    return mean


def _filter(answers: Floats, tactics: Tactics) -> Floats:
    if tactics.drop or tactics.keep:
        answers = embeddings.filter_directions(answers, tactics.drop, tactics.keep)
    return embeddings.whiten(answers) if tactics.whiten else answers
