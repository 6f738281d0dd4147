"""The demo's `summary.json`, and the table that the demo ends with."""

from collections.abc import Iterator
from pathlib import Path

from rich.table import Table

from arbitrator.dataset_inference.outcomes import COMBINED
from arbitrator.verdicts.verdict import Verdict
from encoderguard.defences.utility import Utility
from encoderguard.fingerprint.settings import NEIGHBOURS, MarkCost
from encoderguard.storage.records import Frozen, Record, optional_field
from encoderguard.terminal.output import format_number, format_p_value, table

_TEST_TITLES = {
    "density": "Density p",
    "consistency": "Consistency p",
    COMBINED: "Dataset inference p",
    "fingerprint": "Fingerprint p",
}


class Suspect(Frozen):
    """One encoder's accuracies in percent, which are None without labels, and its verdict."""

    linear_probe: float | None
    knn: float | None
    verdict: Verdict


class Accounts(Frozen):
    """The service's accounts, and which of them the verdict names."""

    used: dict[str, int]
    """The images that each account bought."""
    thief: str
    """The account that really stole, which the arbitrator is not told."""
    named: list[str | None]
    """The account of each slot traced in the thief's copy, or None for a slot without one."""


class EmmaCost(Frozen):
    """What a customer gets from clean and from adapted answers, on so many test images."""

    clean: Utility
    adapted: Utility
    images: int


class Summary(Record):
    """The demo's results. Version 2 added `accounts` and `cost`, and version 3 the EMMA fields."""

    description = "a demo's summary"
    newest_version = 3

    format_version: int = 3
    data: str
    seed: int
    seconds: float
    pool: int
    """The number of images that the owner enrolled."""
    members: int
    """The number of images that the owner trained on."""
    queries: int
    """The thief's queries, as the service's ledger counted them."""
    cut_off: bool
    """Whether the service refused the thief at the end of its budget."""
    test_images: int
    leaked: Suspect
    """The owner's own weights as a suspect, which also gives the victim's accuracy."""
    thief: Suspect
    independent: Suspect
    accounts: Accounts | None = optional_field()
    cost: MarkCost | None = optional_field()
    """What the mark costs customers."""
    emma_thief: Suspect | None = optional_field()
    emma: EmmaCost | None = optional_field()


def describe(summary: Summary, out: Path) -> list[str | Table]:
    """Return the table of verdicts that the demo ends with, and the sentences around it."""
    suspects = {
        "Leaked": summary.leaked,
        "Thief": summary.thief,
        "EMMA on": summary.emma_thief,
        "Independent": summary.independent,
    }
    tests = [test for test in _TEST_TITLES if test in summary.leaked.verdict.deciding]
    rows = [
        [
            name,
            format_number(suspect.linear_probe, 1),
            format_number(similarity.cosine, 2),
            format_number(similarity.mutual_information_score, 2),
            format_number(similarity.cka, 2),
            *(format_p_value(suspect.verdict.tests[test].log10_p) for test in tests),
            suspect.verdict.verdict,
        ]
        for name, suspect in suspects.items()
        if suspect and (similarity := suspect.verdict.similarity)
    ]
    header = ["Suspect", "Probe %", "Cosine", "MI", "CKA"]
    header += [*(_TEST_TITLES[test] for test in tests), "Verdict"]
    return [
        f"The owner trained on {summary.members:,} images. The thief bought "
        f"{summary.queries:,} answers{', and was cut off' if summary.cut_off else ''}.",
        *_describe_costs(summary),
        "",
        table(header, rows),
        "",
        *_describe_wrong_verdicts(summary),
        f"Bundles, verdicts, reports and summary.json are in {out} ({summary.seconds:.0f} s).",
        *_describe_traced_accounts(summary),
    ]


def _describe_costs(summary: Summary) -> Iterator[str]:
    """State what the mark and EMMA cost customers."""
    if cost := summary.cost:
        kept = f"a cosine of {cost.cosine:.4f} and a recall@{NEIGHBOURS} of {cost.recall:.2f}"
        yield f"Marked answers keep {kept}."
    if emma := summary.emma:
        clean, adapted = emma.clean, emma.adapted
        yield (
            f"With EMMA on, a customer's probe goes from {clean.probe:.1f} to {adapted.probe:.1f} "
            f"and kNN from {clean.knn:.1f} to {adapted.knn:.1f}, on {emma.images:,} images. "
            "The row `EMMA on` is the same thief's."
        )


def _describe_traced_accounts(summary: Summary) -> Iterator[str]:
    if (accounts := summary.accounts) is None:
        return
    yield from ["", f"{len(accounts.used)} accounts bought answers."]
    for name, traced in zip(accounts.named, summary.thief.verdict.traced or [], strict=False):
        where = f"slot {traced.slot}, corrected p = {format_p_value(traced.log10_p)}"
        truth = "which is the thief" if name == accounts.thief else "falsely"
        yield f"The copy is traced to {name or 'a slot without an account'} ({where}), {truth}."
    if accounts.thief not in accounts.named:
        yield f"The thief was {accounts.thief}, and could not be traced."


def _describe_wrong_verdicts(summary: Summary) -> Iterator[str]:
    """State the threshold, and each verdict that differs from what the demo knows to be true."""
    level = summary.leaked.verdict.level
    share = level / len(summary.leaked.verdict.deciding)
    yield f"`stolen` takes p ≤ {share:.2g} in any test. Leaked weights carry no mark."
    if summary.leaked.verdict.verdict != "stolen":
        yield "Dataset inference missed the leaked weights: it needs more images or effort."
    if summary.thief.verdict.verdict != "stolen":
        yield "The tests missed the thief: the copy learnt too little. Similarity never convicts."
    if summary.emma_thief and summary.emma_thief.verdict.verdict != "stolen":
        yield "The tests missed the copy that was made with EMMA on."
    if summary.independent.verdict.verdict == "stolen":
        yield f"The independent encoder was falsely accused, as up to {level:.0%} are."
