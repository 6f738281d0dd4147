"""The model and the images of an audit, loaded and checked against its plan."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import find_attack
from encoderguard import load_encoder, load_images
from encoderguard.classifiers.head import find_head
from encoderguard.defences.emma.adapter import warn_of_spoilt_text_search
from encoderguard.defences.owner_sample import require_enough_images
from encoderguard.errors import DataError, EncoderGuardError
from encoderguard.evaluation import check_labels
from encoderguard.images.image_set import ImageSet
from encoderguard.run_options import RunOptions
from workbench.audit.defences import check_classifier_defence, check_encoder_defence
from workbench.audit.embedding_cache import CachingEncoder
from workbench.audit.plan import Plan
from workbench.audit.records import Source


class AuditInputs:
    """Everything that an audit's steps work on.

    `data` names the thieves' images, the training images and the test images. Every mistake that
    can be found before the work starts is refused here, and nothing is written.
    """

    def __init__(
        self, model: str, data: Sequence[str], plan: Plan, out: Path, run: RunOptions
    ) -> None:
        self.model, self.plan, self.out, self.progress = model, plan, out, run.progress
        self.queries, train, test = (
            load_images(each, skip_unreadable=run.skip_unreadable) for each in data
        )
        self.train, self.test = train.labelled(), test.labelled()
        self.encoder = load_encoder(model, device=run.device)
        self.head = find_head(model)
        """The classifier's head, or None if the model is an encoder."""
        self.identity = (self.head or self.encoder).identity
        self.part_identities: dict[str, str] = {}
        """A hash of each part of a defence that is not to be fitted, which covers its files."""
        self._check_labels_and_defences()
        self._check_attacks()
        start = copies.InitialCopy.of(plan.architecture, self.queries, None, self.encoder.device)
        self.copy_identity = start.pretrained.identity if start.pretrained else plan.architecture
        """The hash of the pretrained encoder that copies start from, or else their architecture."""
        self.sources = self._describe_images()
        self.caching_encoder = CachingEncoder(self.encoder, out / "embeddings")

    def _check_labels_and_defences(self) -> None:
        if self.head:
            self.head.targets(self.test)
            for defence in self.plan.defences:
                self.part_identities |= check_classifier_defence(defence, self.encoder, self.head)
        else:
            check_labels(self.train, self.test)
            for defence in self.plan.defences:
                self.part_identities |= check_encoder_defence(defence, self.encoder)
            if self.encoder.text_tower and any(d.startswith("emma") for d in self.plan.defences):
                warn_of_spoilt_text_search(self.encoder.name)

    def _check_attacks(self) -> None:
        routes = {name: find_attack(name).route for name in self.plan.attacks}
        for name, route in routes.items():
            copies_classifier = route == "classify"
            if copies_classifier != (self.head is not None):
                wanted = "a classifier" if copies_classifier else "an encoder"
                raise EncoderGuardError(f"The attack {name} copies {wanted}, and this is not one.")

    def _describe_images(self) -> dict[str, Source]:
        """Describe the three sets of images for `audit.json`, and refuse any that is too small."""
        queries, distinct_queries = _describe(self.queries)
        train, distinct_train = _describe(self.train)
        require_enough_images(distinct_train, train.name)
        needs_images = any(not find_attack(name).is_data_free for name in self.plan.attacks)
        if needs_images and distinct_queries < self.plan.budgets[-1]:
            raise DataError(
                f"{queries.name} has {distinct_queries:,} distinct images, and the largest budget "
                f"is {self.plan.budgets[-1]:,}. Give more, or lower --budgets."
            )
        return {"queries": queries, "train": train, "test": _describe(self.test)[0]}


def _describe(images: ImageSet) -> tuple[Source, int]:
    """Return the description of a set of images, and how many of them are distinct."""
    hashes, labels = images.hashes(), () if images.labels is None else images.labels
    digest = hashlib.sha256("\n".join([*hashes, *map(str, labels)]).encode()).hexdigest()
    return Source(name=images.name, images=len(images), sha256=digest), len(set(hashes))
