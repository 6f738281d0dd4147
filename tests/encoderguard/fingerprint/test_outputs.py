import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from encoderguard.embeddings import unit_rows
from encoderguard.errors import DataError
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.probabilities import as_probabilities
from encoderguard.fingerprint.detection.relatedness import seems_related

COUNT = 300
RANDOM = np.random.default_rng(0)
# As a real encoder's do, the columns go together and have means of their own.
VECTORS = RANDOM.normal(size=(COUNT, 24)) @ RANDOM.normal(size=(24, 256)) + RANDOM.normal(0, 3, 256)
RECTIFIED = np.maximum(VECTORS, 0)
SPARSE = np.maximum(VECTORS - np.quantile(VECTORS, 0.98, axis=0), 0)
PACKED = np.packbits(VECTORS > 0, axis=1)
LOGITS = VECTORS[:, :10] / 3
NEAREST = np.argsort(-unit_rows(VECTORS) @ unit_rows(VECTORS).T, axis=1)[:, :11]
BY_COLUMN = (VECTORS - VECTORS.min(axis=0)) / np.ptp(VECTORS, axis=0) * 255
STANDARD = (VECTORS - VECTORS.mean(axis=0)) / VECTORS.std(axis=0)

MANY = softmax(VECTORS @ RANDOM.normal(size=(256, 1000)) / 60, axis=1)
TOP_FIVE = np.where(np.sort(MANY)[:, [-5]] <= MANY, MANY, 0)

ARRAYS = {
    "unit vectors": ("embeddings", unit_rows(VECTORS)),
    "int8 by one scale": ("embeddings", (VECTORS / np.abs(VECTORS).max() * 127).astype("i1")),
    "int8 of unit vectors": ("embeddings", np.rint(unit_rows(VECTORS) * 127).astype("i1")),
    "int8 by column": ("embeddings", (BY_COLUMN - 128).astype("i1")),
    "int8 with 1% clipped": ("embeddings", np.clip(STANDARD * 49, -127, 127).astype("i1")),
    "uint8 by column": ("embeddings", BY_COLUMN.astype("u1")),
    "uint8 after a ReLU": ("embeddings", (RECTIFIED / RECTIFIED.max() * 255).astype("u1")),
    "uint8, mostly zeros": ("embeddings", (SPARSE / SPARSE.max(axis=0) * 255).astype("u1")),
    "packed": ("bits", PACKED),
    "packed, as Cohere's binary": ("bits", (PACKED.astype(int) - 128).astype("i1")),
    "packed, from JSON": ("bits", PACKED.astype(int)),
    "packed, as floats": ("bits", PACKED.astype("f4")),
    "bool": ("bits", VECTORS > 0),
    "zeros and ones": ("bits", (VECTORS > 0).astype("u1")),
    "signs": ("bits", np.sign(VECTORS)),
    "probabilities": ("scores", softmax(LOGITS, axis=1)),
    "rounded probabilities": ("scores", softmax(LOGITS, axis=1).round(2)),
    "percentages": ("scores", 100 * softmax(LOGITS, axis=1)),
    "the top five of many": ("scores", TOP_FIVE),
    "the top five, as percentages": ("scores", 100 * TOP_FIVE),
    "log probabilities": ("scores", log_softmax(LOGITS, axis=1)),
    "one-hot": ("scores", np.eye(10, dtype=int)[LOGITS.argmax(axis=1)]),
    "results": ("rankings", NEAREST),
    "results, as floats": ("rankings", NEAREST.astype(float)),
    "results among few images": ("rankings", np.argsort(-VECTORS[:99] @ VECTORS[:99].T)[:, :10]),
}


def outputs(array, kind, images=COUNT):
    return SuspectOutputs.of(array, kind, images=images, name="rival.npy")


@pytest.mark.parametrize("given", ["embeddings", "bits", "scores", "rankings"])
@pytest.mark.parametrize("case", ARRAYS)
def test_an_array_is_taken_as_its_own_kind_and_refused_as_any_other(case, given):
    kind, array = ARRAYS[case]
    if given == kind:
        assert len(outputs(array, given).values) == len(array)
    else:
        with pytest.raises(DataError, match=rf"rival.npy was given as {given}.* --kind {kind}\."):
            outputs(array, given)


@pytest.mark.parametrize("case", [case for case in ARRAYS if ARRAYS[case][0] == "bits"])
def test_every_form_of_bits_gives_the_same_bits(case):
    assert np.array_equal(outputs(ARRAYS[case][1], "bits").values, VECTORS > 0)


@pytest.mark.parametrize(
    "array",
    [
        VECTORS,
        VECTORS[:, :4],
        VECTORS[:, None],
        VECTORS.astype("f2"),
        SPARSE,
        RECTIFIED[:, :16] / 99,
    ],
)
def test_vectors_keep_their_values(array):
    assert np.allclose(outputs(array, "embeddings").values, array.reshape(COUNT, -1))


@pytest.mark.parametrize("classes", [[3, 7, 9], [3.0, 7.0, 9.0], ["cat", "dog", "eel"]])
def test_labels_are_one_hot_scores(classes):
    numbers = np.arange(COUNT) % 3
    assert np.array_equal(outputs(np.array(classes)[numbers], "scores").values, np.eye(3)[numbers])


@pytest.mark.parametrize("scale", [1, 1.0000002, 100])
def test_the_probability_of_one_class_in_two_gives_both(scale):
    both = softmax(LOGITS[:, :2], axis=1)
    assert np.allclose(outputs(scale * both[:, 1], "scores").values, both, atol=1e-6)


def test_rankings_are_the_same_with_the_query_first_elsewhere_or_absent():
    for array in (NEAREST, NEAREST[:, [1, 2, 0, *range(3, 11)]], NEAREST[:, 1:]):
        assert np.array_equal(outputs(array, "rankings").values, NEAREST[:, 1:])


def test_padding_moves_to_the_end_of_its_row():
    padded = NEAREST[:, 1:5].copy()
    padded[0, [1, 3]] = -1
    assert outputs(padded, "rankings").values[0].tolist() == [*NEAREST[0, [1, 3]], -1, -1]


def test_few_searches_speak_of_all_images_up_to_their_last_result():
    assert outputs(NEAREST[:30], "rankings").images == NEAREST[:30].max() + 1


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("array", "kind", "message"),
    [
        (changed(VECTORS, (7, 2), np.nan), "embeddings", "NaN .* such as row 7"),
        (changed(LOGITS, (7, 2), 1e300), "scores", "infinite .* such as row 7"),
        (np.tile(VECTORS[0], (COUNT, 1)), "embeddings", "same output for every image"),
        (np.full((COUNT, 8), 255, "u1"), "bits", "same output for every image"),
        (np.zeros(COUNT, int), "scores", "same output for every image"),
        (VECTORS[:19], "embeddings", "19 row.*at least 20"),
        (np.tile(VECTORS, (2, 1)), "embeddings", "600 rows, and there are only 300 images"),
        (VECTORS.reshape(COUNT, 16, 16), "embeddings", r"shape \(300, 16, 16\)"),
        (VECTORS.astype(complex), "embeddings", "holds complex128"),
        (np.zeros((COUNT, 0)), "bits", r"shape \(300, 0\)"),
        (np.array(1.0), "scores", r"shape \(\)"),
        (LOGITS.argmax(axis=1), "embeddings", "labels. If so, use --kind scores"),
        (np.arange(COUNT), "scores", "300 different labels"),
        (np.sort(MANY)[:, :-6:-1], "scores", "every row .* descend"),
        (np.sort(MANY)[:, :-3:-1], "scores", "every row .* descend"),
        (np.argsort(-LOGITS)[:, :5], "scores", r"top labels\. Keep only [^.]*\.$"),
        (np.argsort(-MANY)[:, :5], "scores", "top labels. Keep only its first column"),
        (VECTORS, "bits", "neither bits nor bytes. For vectors, use --kind embeddings"),
        (np.sort(VECTORS)[:, :-10:-1], "rankings", "similarities or distances"),
        (NEAREST + 1, "rankings", "count the images from 1"),
        (NEAREST[:, 1:] + 1, "rankings", "count the images from 1"),
        (ARRAYS["results among few images"][1] + 1, "rankings", "count the images from 1"),
        (changed(NEAREST, (5, 2), 4000), "rankings", "Row 5 .* position 4000.* 0 to 299"),
        (changed(NEAREST, (5, 2), -2), "rankings", "Row 5 .* position -2"),
        (changed(NEAREST, (5, 2), NEAREST[5, 3]), "rankings", "Row 5 .* one image twice"),
        (NEAREST[:, :1], "rankings", "no result but each query itself"),
    ],
)
def test_unusable_outputs_are_refused_with_the_cause(array, kind, message):
    with pytest.raises(DataError, match=message):
        outputs(array, kind)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("scores", [MANY, MANY.round(2), TOP_FIVE, np.eye(9) * 1.0000001])
def test_fractions_and_percentages_give_the_same_probabilities(scores, scale):
    assert np.allclose(as_probabilities(scale * scores), scores)


@pytest.mark.parametrize("logits", [LOGITS, 30 + LOGITS[:, :3], log_softmax(LOGITS, axis=1)])
def test_logits_are_no_probabilities(logits):
    assert as_probabilities(logits) is None


@pytest.mark.parametrize("missing", [30, 140])
@pytest.mark.parametrize(("kind", "array"), [("embeddings", VECTORS), ("rankings", NEAREST[:, 1:])])
def test_outputs_seem_unrelated_once_a_row_is_missing(kind, array, missing):
    assert seems_related(outputs(array, kind), VECTORS)
    assert seems_related(outputs(array[:20], kind), VECTORS)
    assert not seems_related(outputs(np.delete(array, missing, axis=0), kind), VECTORS)
