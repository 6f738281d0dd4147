import numpy as np
import pytest
from scipy.spatial.distance import pdist

from attacker_client.adaptive.teacher import aligned, mixed_with_teacher

RANDOM = np.random.default_rng(0)
PUBLIC = RANDOM.normal(size=(300, 8)) + 2
ROTATION = np.linalg.qr(RANDOM.normal(size=(12, 8)))[0].T
UNRELATED = RANDOM.normal(size=(100, 12))


@pytest.mark.parametrize("align", ["rotation", "regression"])
def test_the_teacher_labels_other_images_as_the_service_would(align):
    truth = 3 * PUBLIC @ ROTATION - 1
    targets = mixed_with_teacher(truth[:100], PUBLIC, 0, align)
    np.testing.assert_allclose(targets, truth, atol=0.01)


def test_only_a_rotation_keeps_the_teachers_geometry():
    def distortion(align):
        ratios = pdist(aligned(PUBLIC, UNRELATED, align)) / pdist(PUBLIC)
        return ratios.std() / ratios.mean()

    assert distortion("rotation") < 1e-4
    assert distortion("regression") > 0.1


def test_the_share_is_the_teachers_weight():
    teacher = aligned(PUBLIC[:100], UNRELATED, "rotation")
    assert teacher.var(axis=0).sum() == pytest.approx(UNRELATED.var(axis=0).sum(), rel=1e-4)
    mixed = mixed_with_teacher(UNRELATED, PUBLIC[:100], 0.25)
    np.testing.assert_allclose(mixed, 0.75 * UNRELATED + 0.25 * teacher, atol=1e-5)
