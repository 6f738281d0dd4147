"""Each rule, on figures that meet it and on figures that just miss."""

import pytest

from workbench.reproduce import trends
from workbench.reproduce.design import Cell

ANY_CELL = Cell("Left out")


@pytest.mark.parametrize(
    ("trend", "meeting", "missing"),
    [
        (trends.rises("", []), [[1, 3, 2, 4, 5]], [[2, 3, 1, 5, 4]]),
        (trends.rises("", []), [[1, 2, 3]], [[2, 2, 2]]),
        (trends.falls("", []), [[3, 2, 1]], [[1, 2, 3]]),
        (trends.significant("", []), [[-9, -1.31]], [[-9, -1.3]]),
        (trends.insignificant("", [], 0.01), [[0, -1.9]], [[0, -2]]),
        (trends.within_level("", [], 1000, 0.01), [[0, 21]], [[0, 22]]),
        (trends.apart("", [], []), [[3, 9], [1, 2]], [[2, 9], [1, 2]]),
        (trends.loses("", ANY_CELL, ANY_CELL, least=10), [[60], [50]], [[60], [51]]),
        (trends.loses("", ANY_CELL, ANY_CELL, most=3), [[60], [70]], [[60], [56]]),
    ],
)
def test_a_rule_can_hold_and_fail(trend, meeting, missing):
    assert trend.rule(meeting, str)[0]
    assert not trend.rule(missing, str)[0]


def test_two_points_are_no_trend():
    assert trends.rises("", []).rule([[1, 2]], str) is None
