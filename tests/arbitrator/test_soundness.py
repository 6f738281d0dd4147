"""Whatever an owner commits, only a suspect that knows the arbitrator's split is `stolen`."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from arbitrator.dataset_inference.outcomes import InferenceSettings
from attacker_client.laundering.recipe import Recipe, launder
from encoderguard import ImageSet, Schedule, load_encoder, load_images, train_simclr
from encoderguard.encoders.architectures import new_spec
from encoderguard.progress import silent
from encoderguard.training.distillation import train_copy
from encoderguard.training.losses import mse
from tests.harness.arbitration import QUICK, Party
from tests.harness.samples import encode, write_files

POOL = load_images("sample[:160]")
SETTINGS = InferenceSettings(views=16, references=1, reference_epochs=40)
ROUGH = InferenceSettings(views=16, references=0)


@dataclass
class Owner:
    party: Party
    enrolment: object
    encoder: object
    registration: object

    def accuse(self, suspect):
        return self.party.client.claim(self.registration, suspect, silent)


@pytest.fixture(scope="module")
def owner(arbitrator):
    party = Party.new(arbitrator, "a true owner")
    enrolment = party.client.enrol(POOL, SETTINGS)
    encoder = train_simclr(POOL.select(enrolment.training), Schedule(250, 40))
    return Owner(party, enrolment, encoder, party.client.register(encoder, enrolment, 0.01))


def register_and_accuse(party, images, committed, suspect):
    registration = party.client.register(committed, party.client.enrol(images, ROUGH), 0.01)
    return party.client.claim(registration, suspect, silent)


@pytest.mark.parametrize(
    ("recipe", "by"),
    [
        (None, "identity"),
        (Recipe(shuffle=True, pad=40, scale=-7, shift=3), "coordinates"),
        (Recipe(linear_map=96), None),
    ],
    ids=["leaked", "shuffled, padded and transformed", "mapped to fewer dimensions"],
)
@pytest.mark.slow
def test_leaked_weights_are_stolen_in_any_disguise(owner, recipe, by):
    verdict = owner.accuse(launder(owner.encoder, recipe, 0) if recipe else owner.encoder)
    assert verdict.verdict == "stolen"
    assert (verdict.match and verdict.match.by) == by
    assert verdict.similarity_histograms.aligned == (recipe is not None)
    if by:
        day = owner.registration.created_at.date()
        assert verdict.match.finding == f"matches the encoder registered on {day}"


@pytest.mark.slow
def test_two_parties_with_the_same_images_cannot_convict_each_other(owner, party):
    enrolment = party.client.enrol(POOL, ROUGH)
    assert 25 < len(set(enrolment.members) & set(owner.enrolment.members)) < 55
    rival = train_simclr(POOL.select(enrolment.training), Schedule(100, 40), seed=1)
    registration = party.client.register(rival, enrolment, 0.01)
    assert party.client.claim(registration, rival, silent).verdict == "stolen"
    assert party.client.claim(registration, owner.encoder, silent).verdict == "inconclusive"
    assert owner.accuse(rival).verdict == "inconclusive"


@pytest.mark.slow
def test_distilling_or_registering_the_suspect_gains_no_conviction(owner, party):
    suspect = owner.encoder
    spec, rows = new_spec("tiny", POOL), suspect.embed(POOL)
    copy = train_copy(POOL, rows, spec, mse, Schedule(60, 40, 0.01), seed=0, device=suspect.device)
    distilled = register_and_accuse(party, POOL, copy, suspect)
    assert distilled.similarity.cosine > 0.9
    assert distilled.verdict == "inconclusive"
    assert distilled.match is None
    taken = register_and_accuse(party, POOL, suspect, suspect)
    assert taken.verdict == "inconclusive"
    assert taken.match.by == "identity"


@pytest.mark.slow
def test_enrolling_again_with_picked_images_is_one_more_counted_try(owner, party, other_bundle):
    committed, first = load_encoder(other_bundle), party.client.enrol(POOL, ROUGH)
    party.client.delete_dataset(first.dataset)
    # If images kept their sides, these would split just as the suspect's training did.
    known = set(owner.enrolment.members)
    picked = [i for i in range(len(POOL)) if (i in known) == (i in first.members)]
    verdict = register_and_accuse(party, POOL.select(picked), committed, owner.encoder)
    assert verdict.verdict == "inconclusive"
    assert dict(verdict.counts) == {"enrolments": 2, "registrations": 1, "suspects": 1}
    assert verdict.log10_p_all_tries == pytest.approx(min(0, verdict.log10_p + math.log10(2)))


@pytest.mark.slow
def test_near_duplicates_stay_on_one_side_and_count_once(cli, party, tmp_path):
    files = {}
    for number, image in enumerate(load_images("sample[:50]")):
        files |= {f"{number:02}a.png": encode(image), f"{number:02}b.jpg": encode(image, "JPEG")}
    result = cli.json(
        "enrol", write_files(tmp_path / "pool", files), "--out", "e", *QUICK, *party.options
    )
    assert result["training"] == 50
    assert result["held_out"] == 50
    assert result["tested"] == 50
    enrolment = party.client.enrol(load_images(tmp_path / "pool"), ROUGH)
    assert set(np.bincount(np.array(enrolment.training) // 2)) == {0, 2}


def other_classes(tmp_path):
    images = load_images("sample[:1000]")
    shoes = np.isin(images.labels, (5, 7, 9))
    return [images.select(np.flatnonzero(side)[:100]) for side in (shoes, ~shoes)]


def other_formats(tmp_path):
    for kind, images in (("JPEG", "sample[:300]"), ("PNG", "sample[300:600]")):
        files = {f"{n}.{kind}": encode(image, kind) for n, image in enumerate(load_images(images))}
        yield load_images(write_files(tmp_path / kind, files))


def jpeg_saved_again(tmp_path):
    return [ImageSet.from_array(np.stack(list(side))) for side in other_formats(tmp_path)]


def a_random_split(tmp_path):
    return [load_images(images) for images in ("sample[:100]", "sample[100:200]")]


@pytest.mark.parametrize(
    ("sets", "revealing_feature"),
    [
        (other_classes, "content"),
        (other_formats, "files"),
        (jpeg_saved_again, "pixels"),
        (a_random_split, None),
    ],
)
@pytest.mark.slow
def test_an_own_split_never_convicts_and_is_checked_blindly(
    owner, party, bundle, tmp_path, sets, revealing_feature
):
    own_split = (*sets(tmp_path), ROUGH)
    registration = party.client.register(load_encoder(bundle), None, 0.01, own_split=own_split)
    verdict = party.client.claim(registration, owner.encoder, silent)
    assert verdict.verdict == "inconclusive"
    assert verdict.p == 1
    assert verdict.tests == {}
    check = verdict.own_split.blind_check
    assert check.distinguishable == bool(revealing_feature)
    assert not revealing_feature or check.features[revealing_feature].log10_p < -3


@pytest.mark.slow
def test_an_own_split_does_not_convict_even_where_its_test_fires(owner, party):
    sides = owner.enrolment.members, owner.enrolment.held_out
    own_split = (*map(POOL.select, sides), ROUGH)
    registration = party.client.register(owner.encoder, None, 0.05, own_split=own_split)
    verdict = party.client.claim(registration, owner.encoder, silent)
    assert verdict.own_split.tests["consistency"].p < 0.001
    assert verdict.verdict == "inconclusive"
