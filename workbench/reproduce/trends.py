"""The kinds of trend that an experiment can state, each with the rule that judges it."""

import math
from collections.abc import Callable, Sequence

from scipy import stats

from workbench.reproduce.design import Cell, Cells, Trend

_Values = list[list[float]]
_Show = Callable[[float], str]
_Outcome = tuple[bool, str] | None

_MIN_CORRELATION = 0.8
_MIN_POINTS = 3
_FALSE_ALARM_RATE = 0.001


def _format_range(values: Sequence[float], show: _Show) -> str:
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def rises(statement: str, cells: Cells, *, sign: int = 1) -> Trend:
    """State that the values rise in the cells' order, by Spearman's correlation.

    With a `sign` of -1 they must fall.
    """

    def rule(groups: _Values, show: _Show) -> _Outcome:
        if len(values := groups[0]) < _MIN_POINTS:
            return None
        is_flat = len(set(values)) == 1
        rank = 0 if is_flat else float(stats.spearmanr(range(len(values)), values).statistic)
        evidence = f"from {show(values[0])} to {show(values[-1])}, rank correlation {rank:z.2f}"
        return round(sign * rank, 6) >= _MIN_CORRELATION, evidence

    return Trend(statement, [cells], rule)


def falls(statement: str, cells: Cells) -> Trend:
    """State that the values fall in the cells' order, by Spearman's correlation."""
    return rises(statement, cells, sign=-1)


def _every(statement: str, cells: Cells, test: Callable[[float], bool]) -> Trend:
    """State that every cell's value passes `test`."""

    def rule(groups: _Values, show: _Show) -> _Outcome:
        passed, count = sum(map(test, groups[0])), len(groups[0])
        share = f"{passed} of {count}, at " if count > 1 else ""
        return passed == count, share + _format_range(groups[0], show)

    return Trend(statement, [cells], rule)


def significant(statement: str, cells: Cells, level: float = 0.05) -> Trend:
    """State that every cell's p-value is at most `level`."""
    return _every(statement, cells, lambda log10_p: log10_p <= math.log10(level))


def insignificant(statement: str, cells: Cells, level: float = 0.05) -> Trend:
    """State that every cell's p-value is above `level`."""
    return _every(statement, cells, lambda log10_p: log10_p > math.log10(level))


def at_most(statement: str, cells: Cells, limit: float) -> Trend:
    """State that no cell's value is above `limit`."""
    return _every(statement, cells, lambda value: value <= limit)


def at_least(statement: str, cells: Cells, limit: float) -> Trend:
    """State that no cell's value is below `limit`."""
    return _every(statement, cells, lambda value: value >= limit)


def within_level(statement: str, counts: Cells, tries: int, level: float) -> Trend:
    """State that each count of false accusations among `tries` is consistent with `level`.

    A count fails if a true rate of `level` would reach it less than once in a thousand runs.
    """
    return at_most(statement, counts, float(stats.binom.isf(_FALSE_ALARM_RATE, tries, level)))


def agree(statement: str, first: Cells, second: Cells, tolerance: float) -> Trend:
    """State that each pair of values differs by `tolerance` at most, or by that share of either."""

    def rule(groups: _Values, show: _Show) -> _Outcome:
        pairs = list(zip(*groups, strict=True))
        passed = sum(math.isclose(*pair, rel_tol=tolerance, abs_tol=tolerance) for pair in pairs)
        return passed == len(pairs), f"{passed} of {len(pairs)}"

    return Trend(statement, [first, second], rule)


def apart(statement: str, high: Cells, low: Cells) -> Trend:
    """State that every value in `high` is above every value in `low`."""

    def rule(groups: _Values, show: _Show) -> _Outcome:
        above, below = groups
        evidence = f"{_format_range(above, show)} against {_format_range(below, show)}"
        return min(above) > max(below), evidence

    return Trend(statement, [high, low], rule)


def loses(
    statement: str, before: Cell, after: Cell, *, least: float = -math.inf, most: float = math.inf
) -> Trend:
    """State that `after` is lower than `before` by an amount between `least` and `most`."""

    def rule(groups: _Values, show: _Show) -> _Outcome:
        (first,), (second,) = groups
        return least <= first - second <= most, f"from {show(first)} to {show(second)}"

    return Trend(statement, [[before], [after]], rule)
