"""What a mark of some strength, on some number of probes, is said to be able to prove."""

import pytest

from encoderguard.fingerprint.outlook import Outlook


@pytest.mark.parametrize(
    ("strength", "probes", "level", "copy", "images_needed"),
    [
        (0.02, 64, 0.01, "unlikely", 1000),
        (0.5, 64, 0.01, "unlikely", 1000),  # No strength makes up for so few probes.
        (0.09, 250, 0.01, "uncertain", 1000),
        (0.08, 500, 0.01, "likely", 1000),  # The account may still escape.
        (0.1, 1000, 0.01, "likely", None),
        (0.1, 1000, 1e-20, "uncertain", None),
        (0.002, 4000, 0.01, "unlikely", None),  # More images would not mend tight limits.
    ],
)
def test_a_copy_takes_both_strength_and_probes(strength, probes, level, copy, images_needed):
    outlook = Outlook.of(strength, probes, level)
    assert (outlook.trained_copy, outlook.images_needed) == (copy, images_needed)


def test_a_faint_mark_still_shows_in_unchanged_answers_and_not_in_a_search():
    outlook = Outlook.of(0.0005, 500, 0.01)
    assert (outlook.resold_vectors, outlook.resold_search) == ("likely", "unlikely")
