"""The sets of images that a registration commits, each with its secret seed and its references."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from arbitrator.context import Context
from arbitrator.dataset_inference import references
from arbitrator.dataset_inference.outcomes import Settings
from arbitrator.dataset_inference.pool import Pool
from arbitrator.dataset_inference.references import References, score_references, train_references
from arbitrator.dataset_inference.views import Views
from arbitrator.schemas import Enrolment, Registration
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress

_SCORES_FOLDER = "reference-scores"


@dataclass(frozen=True)
class Sides:
    pool: Pool
    settings: Settings


@dataclass(frozen=True)
class Exhibit:
    images: ImageSet
    sides: Sides | None
    """For dataset inference. Probes have none, and are only shown plain."""
    seed: int
    entry_id: str

    @property
    def per_image(self) -> int:
        return 1 + (self.sides.settings.views if self.sides else 0)

    @cached_property
    def views(self) -> Views:
        return Views(self.images, self.per_image - 1, self.seed)


def enrolled_exhibit(office: Context, party: str, enrolment: Enrolment) -> Exhibit:
    images = office.uploads.images(enrolment.dataset)
    pool = Pool.from_indices(images, enrolment.members, enrolment.held_out)
    # For views and references: as secret as the split, and independent of it.
    secret = office.secret.for_enrolment(party, enrolment.number, enrolment.dataset_sha256)
    seed = secret.derive("tests").as_seed()
    return Exhibit(pool.images, Sides(pool, enrolment.settings), seed, enrolment.id)


def own_split_exhibit(office: Context, registration: Registration) -> Exhibit | None:
    if not (registration.members and registration.held_out and registration.settings):
        return None
    members, held_out = map(office.uploads.images, registration.own_datasets)
    # By the images, so that registering them again is no new throw at the blind check.
    hashes = map(office.uploads.hashes, registration.own_datasets)
    seed = office.secret.derive("own split", *hashes).as_seed()
    pool = Pool.from_sets(members, held_out, seed)
    return Exhibit(pool.images, Sides(pool, registration.settings), seed, registration.id)


def exhibits_of(office: Context, party: str, registration: Registration) -> dict[str, Exhibit]:
    """By role. The first holds the probes, for the fingerprint and the comparison."""
    exhibits = {}
    if registration.enrolment:
        enrolment = office.registry.get(party, Enrolment, registration.enrolment)
        exhibits["enrolled"] = enrolled_exhibit(office, party, enrolment)
    elif registration.probes:
        seed = office.secret.derive("probes", registration.id).as_seed()
        probes = office.uploads.images(registration.probes)
        distinct = probes.select(list(probes.distinct().values()))
        exhibits["probes"] = Exhibit(distinct, None, seed, registration.id)
    if own := own_split_exhibit(office, registration):
        exhibits["own split"] = own
    return exhibits


def kept_path(office: Context, entry_id: str, name: str) -> Path:
    """For what is computed from an entry's images, and deleted with them."""
    return office.state / _SCORES_FOLDER / f"{entry_id}.{name}.npz"


def references_of(office: Context, exhibit: Exhibit, progress: Progress) -> References:
    """Computed once, and kept. A second worker that needs them waits for the first."""
    assert exhibit.sides
    path = kept_path(office, exhibit.entry_id, f"v{references.FORMAT_VERSION}")
    if not path.exists():
        progress("Waiting for the references", 0, 1)
        with FileLock(path.with_name(f".{exhibit.entry_id}.lock")):
            if not path.exists():
                trained = train_references(
                    exhibit.views,
                    exhibit.sides.settings,
                    seed=exhibit.seed,
                    device=office.device,
                    progress=progress,
                )
                score_references(trained, exhibit.views, progress).write(path)
    return References.read(path)


def delete_kept(office: Context, entry_id: str) -> None:
    for path in (office.state / _SCORES_FOLDER).glob(f"{entry_id}.*"):
        path.unlink(missing_ok=True)
