"""A check's result, as JSON and as text for a terminal."""

from typing import Any

from rich.table import Table

from encoderguard.fingerprint.detection.output_files import is_output_file
from encoderguard.terminal.output import format_number, format_p_value, table
from workbench.operations.check import CheckResult
from workbench.operations.naming import Naming, describe_traced

_STRENGTHS = ((-6, "Very strong"), (-4, "Strong"), (0, "Some"))  # By the highest log10 p of each.
_UNRELATED = (
    "The outputs seem unrelated to these images, in whole or in part, or are too few to tell, so "
    "this p shows nothing."
)
_ROW_ORDER = (
    "Check that --images is what the suspect was shown, that row i belongs to image i, and that no "
    "row is missing. A table with file names may have any order."
)
_FEW_CLASSES = (
    "Labels, or only the top few probabilities, show too little to rule anything out. "
    "Get every class's probability, unrounded, if you can."
)
_TO_CLAIM = (
    "To prove it to others, use `encoderguard claim`. A claim's file must hold the outputs for the "
    "images that `encoderguard probes` saves, and for no others."
)
_ONE_LOOK = (
    "This private check is no verdict, and its p holds for one look: if you try several suspects, "
    "kinds or sets of images, multiply it by their number."
)


def warnings_of(result: CheckResult, suspect: str) -> list[str]:
    """Return what makes a check's p doubtful."""
    if result.seems_unrelated:
        return [f"{_UNRELATED} {_ROW_ORDER}" if is_output_file(suspect) else _UNRELATED]
    return [_FEW_CLASSES] if result.hides_most_classes and not result.is_significant else []


def check_fields(result: CheckResult, suspect: str, naming: Naming | None) -> dict[str, Any]:
    """Return what `check --json` prints. A slot's `account` is None if nobody can be named."""
    outcome = result.fingerprint
    traced = [
        each.model_dump()
        | (naming.by_slot[each.slot].public_fields() if naming else {"account": None})
        for each in result.traced
    ]
    return {
        "registration": result.registration.id,
        "kind": result.kind,
        "images": outcome.probes,
        **outcome.model_dump(mode="json", include={"p", "log10_p", "reading", "readings"}),
        "level": result.registration.level,
        "traced": traced,
        "warnings": warnings_of(result, suspect),
        "note": _ONE_LOOK,
    }


def describe_check(result: CheckResult, suspect: str, naming: Naming | None) -> list[str | Table]:
    """Return a table of the readings, how strong the evidence is, and who is named."""
    outcome = result.fingerprint
    rows = [
        [name, format_p_value(score.log10_p), format_number(score.statistic, 1)]
        for name, score in outcome.readings.items()
    ]
    readings = table(
        [f"{result.kind.title()}, on {outcome.probes:,} images", "p", "Statistic"], rows
    )
    figures = f"p = {format_p_value(result.log10_p)}, level {result.registration.level:g}"
    if result.seems_unrelated:
        finding = f"Nothing could be read in {suspect} ({figures})."
        return [readings, "", finding, *warnings_of(result, suspect)]
    if not result.is_significant:
        finding = (
            f"No evidence that {suspect} is built on your marked answers ({figures}). "
            "That does not show it to be independent: more images may show more."
        )
        return [readings, "", finding, *warnings_of(result, suspect), _ONE_LOOK]
    strength = next(word for highest, word in _STRENGTHS if result.log10_p <= highest)
    lines = [
        f"{strength} evidence that {suspect} is built on your marked answers ({figures}). "
        "That says nothing of permission.",
        *describe_traced(result.traced, naming),
    ]
    if result.traced and not naming:
        lines.append("To name the accounts, give your service's --state or --redis.")
    return [readings, "", *lines, _ONE_LOOK, _TO_CLAIM]
