import math

import pytest

from encoderguard.terminal.output import format_number, format_p_value


@pytest.mark.parametrize(
    ("log10_p", "shown"),
    [(0, "1"), (math.log10(0.034), "0.034"), (math.log10(9.99e-8), "1.0e-7"), (-500.5, "3.2e-501")],
)
def test_p_values_are_shown_from_their_logs(log10_p, shown):
    assert format_p_value(log10_p) == shown


@pytest.mark.parametrize(("value", "shown"), [(-0.004, "0.00"), (-0.006, "-0.01"), (None, "n/a")])
def test_a_figure_that_rounds_to_zero_has_no_sign(value, shown):
    assert format_number(value, 2) == shown
