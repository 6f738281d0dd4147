"""From the tests' outcomes to a verdict."""

import math
from collections.abc import Iterable
from importlib.metadata import version

from arbitrator.ownership.results import Outcome
from arbitrator.wire import Claim, Enrolment, Finding, Registration, Verdict, now
from encoderguard.similarity.scores import Similarity


def decide(tests: Iterable[Outcome], level: float) -> tuple[Finding, float]:
    """With log10 of Bonferroni's corrected p, which holds however the tests are related."""
    logs = [test.log10_p for test in tests]
    corrected = min(0.0, min(logs) + math.log10(len(logs)))
    return "stolen" if corrected <= math.log10(level) else "inconclusive", corrected


def reach_verdict(
    claim: Claim,
    registration: Registration,
    enrolment: Enrolment,
    *,
    suspect_identity: str,
    tests: dict[str, Outcome],
    similarity: Similarity,
) -> Verdict:
    finding, log10_p = decide(tests.values(), registration.level)
    return Verdict(
        verdict=finding,
        p=10**log10_p,
        log10_p=log10_p,
        level=registration.level,
        tests=tests,
        similarity=similarity,
        claim=claim.id,
        registration=registration.id,
        encoder_identity=registration.encoder_identity,
        suspect_identity=suspect_identity,
        dataset_sha256=enrolment.dataset_sha256,
        settings=enrolment.settings,
        enrolled_at=enrolment.created_at,
        registered_at=registration.created_at,
        decided_at=now(),
        encoderguard_version=version("encoderguard"),
    )
