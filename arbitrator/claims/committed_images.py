"""The sets of images that a registration commits, each with a role and a secret seed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from arbitrator.context import Context
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.dataset_inference.pool import Pool
from arbitrator.dataset_inference.views import Views, view_side
from arbitrator.schemas import Enrolment, Registration, UploadedAnswers
from arbitrator.secret import Secret
from arbitrator.storage.registry import PartyRecords
from arbitrator.storage.restores import entry_secret
from encoderguard.arrays import Indices
from encoderguard.images.image_set import ImageSet

# The roles that a set of images can have in a claim. Each seeds the order of its queries to an API,
# so a change of wording would scramble the stored answers of a claim that is resumed.
ENROLLED = "enrolled"
PROBES = "probes"
OWN_SPLIT = "own split"
MORE_PROBES = "more probes"
"""The role of the images that are sent plain to an API when its queries do not cover all views."""


@dataclass(frozen=True)
class InferenceSetup:
    """The split and the settings with which dataset inference runs on a set of images."""

    pool: Pool
    settings: InferenceSettings


@dataclass(frozen=True)
class CommittedImages:
    """One set of images that an owner has committed, and that a suspect is shown."""

    images: ImageSet
    inference: InferenceSetup | None
    """How dataset inference runs on these images. Probes have none, and are only shown plain."""
    seed: int
    """The secret seed of the views, the references and every draw among these images."""
    entry_id: str
    """The id of the enrolment or the registration that committed the images."""
    side: int | None = None
    """The side, in pixels, of the squares that a suspect is shown, if the owner committed one."""

    @property
    def queries_per_image(self) -> int:
        """How many queries an image takes: one plain, and one for each augmented view."""
        return 1 + (self.inference.settings.views if self.inference else 0)

    @cached_property
    def views(self) -> Views:
        """The images' plain and augmented views, which are the same for every encoder."""
        return Views(self.images, self.queries_per_image - 1, self.seed, self.side)

    def as_shown(self, rows: Indices) -> ImageSet:
        """Return the plain views of the images at `rows`, without decoding the whole set."""
        side = self.side or view_side(self.images)
        return ImageSet.from_array(Views(self.images.select(rows), 0, self.seed, side).originals)


def images_by_role(
    context: Context, party: str, registration: Registration
) -> dict[str, CommittedImages]:
    """Return the sets of images that a registration commits, by role.

    The first set also serves as the probes, for the fingerprint and for the similarity scores.
    """
    by_role = {}
    if registration.enrolment:
        enrolment = context.registry.get(party, Enrolment, registration.enrolment)
        by_role[ENROLLED] = enrolled_images(context, party, enrolment)
    elif registration.probes:
        seed = context.secret.derive("probes", registration.id).as_seed()
        probes = context.uploads.images(registration.probes)
        if registration.answers_only:  # Such probes are distinct, and row i answers probe i.
            side = context.registry.get(party, UploadedAnswers, registration.encoder).side
        else:
            probes, side = probes.select(list(probes.distinct().values())), None
        by_role[PROBES] = CommittedImages(probes, None, seed, registration.id, side)
    if own_split := own_split_images(context, registration):
        by_role[OWN_SPLIT] = own_split
    return by_role


def probe_set(images: Mapping[str, CommittedImages]) -> CommittedImages:
    """Return the set that the probes are taken from, among a registration's sets by role."""
    return next(iter(images.values()))


def enrolment_secret(
    context: Context, records: PartyRecords, number: int, dataset_sha256: str
) -> Secret:
    """Return the secret from which the split and the seed of a party's enrolment are drawn."""
    salted = entry_secret(context.secret, records.restores(), records.party, Enrolment, number)
    return salted.for_enrolment(records.party, number, dataset_sha256)


def enrolled_images(context: Context, party: str, enrolment: Enrolment) -> CommittedImages:
    """Return an enrolment's members and held-out images."""
    images = context.uploads.images(enrolment.dataset)
    pool = Pool.from_indices(images, enrolment.members, enrolment.held_out)
    with context.registry.records(party) as records:
        secret = enrolment_secret(context, records, enrolment.number, enrolment.dataset_sha256)
    # The seed is as secret as the split, and independent of it.
    seed = secret.derive("tests").as_seed()
    inference = InferenceSetup(pool, enrolment.settings)
    return CommittedImages(pool.images, inference, seed, enrolment.id)


def own_split_images(context: Context, registration: Registration) -> CommittedImages | None:
    """Return the images of the owner's own split, or None if the registration has none."""
    if not (registration.members and registration.held_out and registration.settings):
        return None
    members, held_out = map(context.uploads.images, registration.own_datasets)
    # The seed depends on the images alone, so registering them again repeats the same blind check.
    hashes = map(context.uploads.hashes, registration.own_datasets)
    seed = context.secret.derive("own split", *hashes).as_seed()
    pool = Pool.from_sets(members, held_out, seed)
    inference = InferenceSetup(pool, registration.settings)
    return CommittedImages(pool.images, inference, seed, registration.id)
