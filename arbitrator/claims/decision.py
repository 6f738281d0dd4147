"""From a claim's findings to its verdict."""

import math
from collections.abc import Iterable
from importlib.metadata import version

from arbitrator.dataset_inference.outcomes import Outcome
from arbitrator.schemas import Claim, Enrolment, Registration, now
from arbitrator.verdicts.verdict import Counts, Decision, Findings, Verdict
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome
from encoderguard.p_values import bonferroni


def decide(tests: Iterable[Outcome | FingerprintOutcome], level: float) -> tuple[Decision, float]:
    """With log10 of the corrected p. Without a test there is no evidence, and p is 1."""
    logs = [test.log10_p for test in tests]
    log10_p = bonferroni(min(logs), len(logs)) if logs else 0.0
    return "stolen" if log10_p <= math.log10(level) else "inconclusive", log10_p


def reach_verdict(
    findings: Findings,
    *,
    party: str,
    counts: Counts,
    claim: Claim,
    registration: Registration,
    enrolment: Enrolment | None,
) -> Verdict:
    """Only the tests on the arbitrator's own split and key decide."""
    decision, log10_p = decide(findings.tests.values(), registration.level)
    over_all_tries = bonferroni(log10_p, counts.tries)
    fields = dict(findings) | {"format_version": max(2, registration.format_version)}
    if findings.traced and decision != "stolen":
        fields["traced"] = []
    return Verdict(
        **fields,
        verdict=decision,
        p=10**log10_p,
        log10_p=log10_p,
        level=registration.level,
        counts=counts,
        p_all_tries=10**over_all_tries,
        log10_p_all_tries=over_all_tries,
        party=party,
        claim=claim.id,
        registration=registration.id,
        encoder_identity=registration.encoder_identity,
        adapter_identity=registration.adapter_identity,
        suspect_origin="queried by the arbitrator"
        if findings.remote
        else "supplied by the claimant",
        dataset_sha256=enrolment.dataset_sha256 if enrolment else None,
        settings=enrolment.settings if enrolment else None,
        enrolled_at=enrolment.created_at if enrolment else None,
        probes_sha256=registration.probes_sha256,
        basis_sha256=registration.basis_sha256,
        registered_at=registration.created_at,
        claimed_at=claim.created_at,
        decided_at=now(),
        encoderguard_version=version("encoderguard"),
    )
