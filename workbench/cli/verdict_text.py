"""Verdicts, inference results and similarity scores as text for a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table

from arbitrator.dataset_inference.outcomes import COMBINED, Inference, InferenceOutcome
from arbitrator.verdicts.verdict import Verdict
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome
from encoderguard.similarity.scores import Similarity
from encoderguard.terminal.output import format_number, format_p_value, table

if TYPE_CHECKING:
    from workbench.operations.annex.proofs import LodgedName
    from workbench.operations.naming import Naming


def similarity_table(similarity: Similarity) -> list[str | Table]:
    """Return a table of the similarity scores, followed by any notes on them."""
    scores = {
        "Cosine": similarity.cosine,
        "ℓ2 score": similarity.l2_score,
        "ℓ1 distance": similarity.l1,
        "ℓ2 distance, halved": similarity.l2,
        "ℓ∞ distance": similarity.linf,
        "Mutual-information score": similarity.mutual_information_score,
        "Linear CKA": similarity.cka,
        "Procrustes": similarity.procrustes,
    }
    rows = [[name, format_number(value)] for name, value in scores.items()]
    return [table([f"On {similarity.images:,} images", "Value"], rows), *similarity.notes]


def _tests_table(tests: Mapping[str, InferenceOutcome]) -> Table:
    rows = [
        [
            name,
            format_p_value(test.log10_p),
            format_p_value(test.welchs_test.log10_p) if test.welchs_test else format_number(None),
            format_number(test.effect_size),
            f"{test.members:,}",
        ]
        for name, test in tests.items()
    ]
    return table(["Test", "p", "Welch's p", "Effect size", "Images a side"], rows)


def describe_inference(inference: Inference) -> list[str | Table]:
    """Return a table of the dataset-inference tests, and the finding of the blind check."""
    parts: list[str | Table] = [_tests_table(inference.tests)]
    if COMBINED in inference.tests:
        parts.append(
            f"The p to go by is that of `{COMBINED}`, which allows for trying several tests."
        )
    if check := inference.blind_check:
        finding = (
            "can be told apart without the suspect (p = {}), so these p-values show nothing."
            if check.distinguishable
            else "could not be told apart without the suspect (p = {})."
        )
        parts.append(f"Blind check: the two sets {finding.format(format_p_value(check.log10_p))}")
    return parts


def _fingerprint_table(outcome: FingerprintOutcome) -> Table:
    rows = [
        [name, format_p_value(score.log10_p), format_number(score.statistic, 1)]
        for name, score in outcome.readings.items()
    ]
    return table([f"Fingerprint, on {outcome.probes:,} probes", "p", "Statistic"], rows)


def _tracing_sentences(verdict: Verdict, naming: "Naming | None") -> list[str]:
    if verdict.traced is None or verdict.verdict == "inconclusive":
        return []
    from workbench.operations.naming import describe_traced

    return describe_traced(verdict.traced, naming)


def verdict_sentences(verdict: Verdict, naming: "Naming | None" = None) -> list[str]:
    """State the verdict, its correction for all tries, and any traced slots or match."""
    figures = f"corrected p = {format_p_value(verdict.log10_p)}, level {verdict.level:g}"
    basis = figures if verdict.tests else "no enrolment to test, and no fingerprint"
    lines = [f"Verdict: {verdict.verdict} ({basis})."]
    if verdict.verdict == "inconclusive":
        lines[0] += " That does not show the suspect to be independent."
    lines += filter(None, [verdict.unrelated_note, verdict.unverified_note, verdict.derived_note])
    if verdict.tests and (counts := verdict.counts) and counts.tries > 1:
        corrected = format_p_value(verdict.log10_p_all_tries or 0)
        lines.append(f"Corrected also for {counts.in_words}, p = {corrected}.")
    if verdict.restore_warning:
        lines.append(verdict.restore_warning)
    lines += _tracing_sentences(verdict, naming)
    if verdict.answers_only_note:
        lines.append(verdict.answers_only_note)
    if verdict.match:
        lines.append(f"Separate finding: the suspect {verdict.match.finding}.")
    return lines


def describe_verdict(verdict: Verdict, naming: "Naming | None") -> list[str | Table]:
    """Return a verdict's tables of tests and similarity, followed by its sentences."""
    parts: list[str | Table] = []
    if verdict.fingerprint:
        parts += [_fingerprint_table(verdict.fingerprint), ""]
    if verdict.inference:
        parts.append(_tests_table(verdict.inference))
        if COMBINED in verdict.inference:
            parts.append(f"Of these tests, only `{COMBINED}` counts towards the verdict.")
        parts.append("")
    if split := verdict.own_split:
        parts += [f"Your own split, {split.status}:", *describe_inference(split), ""]
    if verdict.similarity:
        parts += [*similarity_table(verdict.similarity), ""]
    return [*parts, *verdict_sentences(verdict, naming)]


def lodged_fields(name: "LodgedName") -> dict[str, Any]:
    """Return what a command prints with `--json` of the proof of one account's name."""
    since = name.since.isoformat() if name.since else None
    return {"slot": name.slot, "account": name.account, "lodged": name.status, "since": since}


def describe_annex(names: Sequence["LodgedName"], folder: Path) -> list[str]:
    """Say what an annex that was just written to a folder proves, and that it names customers."""
    lines = [f"{each.account}: {each.sentence}" for each in names]
    if any(each.status == "unconfirmed" for each in names):
        lines.append("Run `encoderguard lodge` daily, and later claims can prove such a name.")
    return [*lines, f"Added your annex to the report in {folder}. It names the customer."]
