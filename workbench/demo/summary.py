"""`summary.json`, and the table that the demo ends with."""

from pathlib import Path

from rich.table import Table

from arbitrator.verdicts.verdict import Verdict
from encoderguard.defences.utility import Utility
from encoderguard.fingerprint.settings import NEIGHBOURS, MarkCost
from encoderguard.storage.records import Frozen, Record, optional
from encoderguard.terminal.output import figure, p_value, table

_TEST_ORDER = ["density", "consistency", "fingerprint"]


class Suspect(Frozen):
    linear_probe: float | None
    """In percent. None where the images have no labels."""
    knn: float | None
    verdict: Verdict


class Accounts(Frozen):
    used: dict[str, int]
    thief: str
    """The truth, which the arbitrator is not told."""
    named: list[str | None]
    """For each slot that was traced in the thief's copy. None is a slot without an account."""


class EmmaCost(Frozen):
    clean: Utility
    adapted: Utility
    images: int


class Summary(Record):
    description = "a demo's summary"
    newest_version = 3

    format_version: int = 3
    data: str
    seed: int
    seconds: float
    pool: int
    members: int
    queries: int
    """As the service's ledger counted them."""
    cut_off: bool
    test_images: int
    leaked: Suspect
    """The owner's own weights, and so also the victim's accuracy."""
    thief: Suspect
    independent: Suspect
    accounts: Accounts | None = optional()
    cost: MarkCost | None = optional()
    """Of the mark. Version 1 has neither of these two."""
    emma_thief: Suspect | None = optional()
    emma: EmmaCost | None = optional()
    """These two are from version 3."""


def describe(summary: Summary, out: Path) -> list[str | Table]:
    suspects = {
        "Leaked": summary.leaked,
        "Thief": summary.thief,
        "EMMA on": summary.emma_thief,
        "Independent": summary.independent,
    }
    tests = sorted(summary.leaked.verdict.tests, key=_TEST_ORDER.index)
    rows = [
        [
            name,
            figure(suspect.linear_probe, 1),
            figure(suspect.verdict.similarity.cosine, 2),
            figure(suspect.verdict.similarity.mutual_information_score, 2),
            figure(suspect.verdict.similarity.cka, 2),
            *(p_value(suspect.verdict.tests[test].log10_p) for test in tests),
            suspect.verdict.verdict,
        ]
        for name, suspect in suspects.items()
        if suspect
    ]
    header = ["Suspect", "Probe %", "Cosine", "MI", "CKA"]
    header += [*(f"{test.title()} p" for test in tests), "Verdict"]
    return [
        f"The owner trained on {summary.members:,} images. The thief bought "
        f"{summary.queries:,} answers{', and was cut off' if summary.cut_off else ''}.",
        *_cost(summary.cost),
        *_emma(summary.emma),
        "",
        table(header, rows),
        "",
        *_remarks(summary),
        f"Bundles, verdicts, reports and summary.json are in {out} ({summary.seconds:.0f} s).",
        *_naming(summary),
    ]


def _cost(cost: MarkCost | None) -> list[str]:
    if cost is None:
        return []
    kept = f"a cosine of {cost.cosine:.4f} and a recall@{NEIGHBOURS} of {cost.recall:.2f}"
    return [f"Marked answers keep {kept}."]


def _emma(emma: EmmaCost | None) -> list[str]:
    if emma is None:
        return []
    clean, adapted = emma.clean, emma.adapted
    return [
        f"With EMMA on, a customer's probe goes from {clean.probe:.1f} to {adapted.probe:.1f} and "
        f"kNN from {clean.knn:.1f} to {adapted.knn:.1f}, on {emma.images:,} images. "
        "Its row is the same thief's."
    ]


def _naming(summary: Summary) -> list[str]:
    if (accounts := summary.accounts) is None:
        return []
    lines = [
        f"The copy is traced to {name or 'a slot without an account'} "
        f"(slot {traced.slot}, corrected p = {p_value(traced.log10_p)})"
        + (", which is the thief." if name == accounts.thief else ", falsely.")
        for name, traced in zip(accounts.named, summary.thief.verdict.traced or [], strict=False)
    ]
    if accounts.thief not in accounts.named:
        lines.append(f"The thief was {accounts.thief}, and could not be traced.")
    return ["", f"{len(accounts.used)} accounts bought answers.", *lines]


def _remarks(summary: Summary) -> list[str]:
    """Says so wherever a verdict differs from what the demo knows to be true."""
    level = summary.leaked.verdict.level
    share = level / len(summary.leaked.verdict.tests)
    remarks = [f"`stolen` takes p ≤ {share:.2g} in any test. Leaked weights carry no mark."]
    if summary.leaked.verdict.verdict != "stolen":
        remarks.append(
            "Dataset inference missed the leaked weights: it needs more images or effort."
        )
    if summary.thief.verdict.verdict != "stolen":
        remarks.append(
            "The tests missed the thief: the copy learnt too little. Similarity never convicts."
        )
    if summary.emma_thief and summary.emma_thief.verdict.verdict != "stolen":
        remarks.append("The tests missed the copy that was made with EMMA on.")
    if summary.independent.verdict.verdict == "stolen":
        remarks.append(f"The independent encoder was falsely accused, as up to {level:.0%} are.")
    return remarks
