"""Results of arbitration, as a person reads them."""

from collections.abc import Mapping

from rich.table import Table

from arbitrator.ownership.results import Outcome
from arbitrator.wire import Verdict
from encoderguard.similarity.scores import Similarity
from encoderguard.terminal.output import figure, p_value, table


def similarity_table(similarity: Similarity) -> list[str | Table]:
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
    rows = [[name, figure(value)] for name, value in scores.items()]
    return [table([f"On {similarity.images:,} images", "Value"], rows), *similarity.notes]


def tests_table(tests: Mapping[str, Outcome]) -> Table:
    rows = [
        [
            name,
            p_value(test.log10_p),
            p_value((test.welch or test).log10_p),
            figure(test.effect_size),
            f"{test.members:,}",
        ]
        for name, test in tests.items()
    ]
    return table(["Test", "p", "Welch's p", "Effect size", "Images a side"], rows)


def verdict_sentence(verdict: Verdict) -> str:
    figures = f"corrected p = {p_value(verdict.log10_p)}, level {verdict.level:g}"
    if verdict.verdict == "stolen":
        return f"Verdict: stolen ({figures})."
    return f"Verdict: inconclusive ({figures}). That does not show the suspect to be independent."
