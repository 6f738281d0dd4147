import numpy as np
import pytest

from encoderguard.defences.utility import CustomerTask, strongest_allowed
from encoderguard.progress import silent

RANDOM = np.random.default_rng(0)
LABELS = np.arange(600) % 3
ROWS = (RANDOM.normal(size=(600, 8)) + 3 * np.eye(8)[LABELS]).astype(np.float32)
TASK = CustomerTask.of(ROWS, LABELS, slice(300), slice(300, None))


def test_a_change_can_spare_the_probe_and_still_be_refused_for_its_neighbours():
    def stretch(rows):
        return rows * np.float32([1] * 5 + [100] * 3)

    assert TASK.allows(stretch, 1, neighbours=False, margin=1)
    assert not TASK.allows(stretch, 1, neighbours=True, margin=1)
    assert not TASK.allows(lambda rows: rows[:, 2:], 10, neighbours=False, margin=0)
    assert TASK.utility(TASK.train, TASK.test).recall == 1
    assert TASK.utility(stretch(TASK.train), stretch(TASK.test)).recall < 0.3


@pytest.mark.parametrize("length", [1, 2, 5, 8, 63])
def test_the_search_finds_the_strongest_allowed_setting_wherever_it_is(length):
    found = [strongest_allowed(range(length), n.__ge__, silent) for n in range(-1, length)]
    assert found == [None, *range(length)]
