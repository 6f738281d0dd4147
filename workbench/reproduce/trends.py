"""The rules by which a trend holds."""

import math
from collections.abc import Callable, Sequence

from scipy import stats

from workbench.reproduce.sheet import Cell, Cells, Trend

_Values = list[list[float]]
_Show = Callable[[float], str]
_Judgement = tuple[bool, str] | None

_LEAST_CORRELATION = 0.8
_FEWEST_POINTS = 3
_SURPRISE = 0.001


def _span(values: Sequence[float], show: _Show) -> str:
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def rises(statement: str, cells: Cells, *, sign: int = 1) -> Trend:
    """By Spearman's correlation with the cells' order."""

    def rule(groups: _Values, show: _Show) -> _Judgement:
        if len(values := groups[0]) < _FEWEST_POINTS:
            return None
        is_flat = len(set(values)) == 1
        rank = 0 if is_flat else float(stats.spearmanr(range(len(values)), values).statistic)
        evidence = f"from {show(values[0])} to {show(values[-1])}, rank correlation {rank:z.2f}"
        return round(sign * rank, 6) >= _LEAST_CORRELATION, evidence

    return Trend(statement, [cells], rule)


def falls(statement: str, cells: Cells) -> Trend:
    return rises(statement, cells, sign=-1)


def _every(statement: str, cells: Cells, test: Callable[[float], bool]) -> Trend:
    def rule(groups: _Values, show: _Show) -> _Judgement:
        passed, count = sum(map(test, groups[0])), len(groups[0])
        share = f"{passed} of {count}, at " if count > 1 else ""
        return passed == count, share + _span(groups[0], show)

    return Trend(statement, [cells], rule)


def significant(statement: str, cells: Cells, level: float = 0.05) -> Trend:
    return _every(statement, cells, lambda log10_p: log10_p <= math.log10(level))


def insignificant(statement: str, cells: Cells, level: float = 0.05) -> Trend:
    return _every(statement, cells, lambda log10_p: log10_p > math.log10(level))


def at_most(statement: str, cells: Cells, limit: float) -> Trend:
    return _every(statement, cells, lambda value: value <= limit)


def within_level(statement: str, counts: Cells, tries: int, level: float) -> Trend:
    """No count is one that a true rate of `level` would reach less than once in a thousand."""
    return at_most(statement, counts, float(stats.binom.isf(_SURPRISE, tries, level)))


def apart(statement: str, high: Cells, low: Cells) -> Trend:
    def rule(groups: _Values, show: _Show) -> _Judgement:
        above, below = groups
        return min(above) > max(below), f"{_span(above, show)} against {_span(below, show)}"

    return Trend(statement, [high, low], rule)


def loses(
    statement: str, before: Cell, after: Cell, *, least: float = -math.inf, most: float = math.inf
) -> Trend:
    def rule(groups: _Values, show: _Show) -> _Judgement:
        (first,), (second,) = groups
        return least <= first - second <= most, f"from {show(first)} to {show(second)}"

    return Trend(statement, [[before], [after]], rule)
