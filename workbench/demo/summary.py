"""`summary.json`, and the table that the demo ends with."""

from pathlib import Path

from rich.table import Table

from arbitrator.verdict import Verdict
from encoderguard.records import Frozen, Record
from encoderguard.terminal.output import figure, p_value, table


class Suspect(Frozen):
    linear_probe: float | None
    """In percent. None where the images have no labels."""
    knn: float | None
    verdict: Verdict


class Summary(Record):
    description = "a demo's summary"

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


def describe(summary: Summary, out: Path) -> list[str | Table]:
    suspects = {
        "Leaked": summary.leaked,
        "Thief": summary.thief,
        "Independent": summary.independent,
    }
    rows = [
        [
            name,
            figure(suspect.linear_probe, 1),
            figure(suspect.verdict.similarity.cosine, 2),
            figure(suspect.verdict.similarity.mutual_information_score, 2),
            figure(suspect.verdict.similarity.cka, 2),
            p_value(suspect.verdict.tests["density"].log10_p),
            p_value(suspect.verdict.tests["consistency"].log10_p),
            suspect.verdict.verdict,
        ]
        for name, suspect in suspects.items()
    ]
    header = ["Suspect", "Probe %", "Cosine", "MI", "CKA", "Density p", "Consistency p", "Verdict"]
    return [
        f"The owner trained on {summary.members:,} images. The thief bought "
        f"{summary.queries:,} answers{', and was cut off' if summary.cut_off else ''}.",
        "",
        table(header, rows),
        "",
        *_remarks(summary),
        f"Bundles, verdicts, reports and summary.json are in {out} ({summary.seconds:.0f} s).",
    ]


def _remarks(summary: Summary) -> list[str]:
    """Says so wherever a verdict differs from what the demo knows to be true."""
    level = summary.leaked.verdict.level
    remarks = [f"`stolen` takes p ≤ {level / len(summary.leaked.verdict.tests):g} in either test."]
    if summary.leaked.verdict.verdict != "stolen":
        remarks.append(
            "Dataset inference missed the leaked weights: it needs more images or effort."
        )
    if summary.thief.verdict.verdict != "stolen":
        remarks.append(
            "Dataset inference missed the thief: the copy kept too little of what the owner's\n"
            "encoder memorised. Similarity alone never convicts."
        )
    if summary.independent.verdict.verdict == "stolen":
        remarks.append(f"The independent encoder was falsely accused, as up to {level:.0%} are.")
    return remarks
