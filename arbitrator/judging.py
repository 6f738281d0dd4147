"""From the tests' outcomes to a verdict."""

import math
from collections.abc import Mapping
from importlib.metadata import version

from arbitrator.ownership.results import Outcome
from arbitrator.wire import Claim, Enrolment, Registration, Verdict, now
from encoderguard.similarity.scores import Similarity


def corrected_log10_p(tests: Mapping[str, Outcome]) -> float:
    """Bonferroni's correction, which holds however the tests depend on each other."""
    return min(0.0, min(test.log10_p for test in tests.values()) + math.log10(len(tests)))


def reach_verdict(
    claim: Claim,
    registration: Registration,
    enrolment: Enrolment,
    *,
    suspect_identity: str,
    tests: dict[str, Outcome],
    similarity: Similarity,
) -> Verdict:
    log10_p = corrected_log10_p(tests)
    return Verdict(
        verdict="stolen" if log10_p <= math.log10(registration.level) else "inconclusive",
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
