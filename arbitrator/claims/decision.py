"""The decision on a claim, and the verdict that records it."""

import math
from collections.abc import Iterable
from importlib.metadata import version

from arbitrator.dataset_inference.outcomes import InferenceOutcome
from arbitrator.lodgings.schemas import Lodging
from arbitrator.schemas import Claim, Enrolment, Registration, now
from arbitrator.storage.registry import PartyRecords
from arbitrator.verdicts.verdict import Decision, Findings, LodgedRoot, Verdict
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome
from encoderguard.p_values import bonferroni


def decide(
    tests: Iterable[InferenceOutcome | FingerprintOutcome], level: float
) -> tuple[Decision, float]:
    """Return the decision, and log10 of the smallest p after correcting for the number of tests.

    Without a test there is no evidence, and p is 1.
    """
    logs = [test.log10_p for test in tests]
    log10_p = bonferroni(min(logs), len(logs)) if logs else 0.0
    return "stolen" if log10_p <= math.log10(level) else "inconclusive", log10_p


def reach_verdict(
    records: PartyRecords, claim: Claim, registration: Registration, findings: Findings
) -> Verdict:
    """Decide on a claim's findings, and return the verdict, which is not yet signed.

    Only the tests on the arbitrator's own split and key decide, and never the owner's own split.
    """
    enrolment = records.get(Enrolment, registration.enrolment) if registration.enrolment else None
    counts = records.count_tries()
    decision, log10_p = decide(findings.deciding.values(), registration.level)
    if findings.outputs and decision == "stolen":
        decision = "derived"  # To build search or a classifier on bought answers is no theft.
    log10_p_all_tries = bonferroni(log10_p, counts.tries)
    format_version = max(7 if findings.outputs else 2, registration.format_version)
    if findings.remote and findings.remote.format == "cohere":
        format_version = max(6, format_version)
    fields = dict(findings) | {"format_version": format_version}
    if restores := [each.disclosed for each in records.restores()]:
        oldest_first = sorted(restores, key=lambda each: each.restored_at)
        fields |= {"format_version": max(5, format_version), "restores": oldest_first}
    if findings.traced and decision == "inconclusive":
        fields["traced"] = []
    if fields["traced"] and (lodgings := _lodged_before(records, claim)):
        fields |= {"format_version": 8, "lodgings": lodgings}
    is_api = findings.remote is not None
    return Verdict(
        **fields,
        verdict=decision,
        unverified=claim.request.names_file or None,
        p=10**log10_p,
        log10_p=log10_p,
        level=registration.level,
        counts=counts,
        p_all_tries=10**log10_p_all_tries,
        log10_p_all_tries=log10_p_all_tries,
        party=records.party,
        claim=claim.id,
        registration=registration.id,
        encoder_identity=registration.encoder_identity,
        answers_only=registration.answers_only,
        adapter_identity=registration.adapter_identity,
        shadow_identities=registration.shadow_identities,
        suspect_origin="queried by the arbitrator" if is_api else "supplied by the claimant",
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


def _lodged_before(records: PartyRecords, claim: Claim) -> list[LodgedRoot]:
    """Return every list of slots that the party lodged before it filed the claim."""
    return [
        LodgedRoot(root=each.root, lodged_at=each.created_at)
        for each in records.all(Lodging)
        if each.created_at <= claim.created_at
    ]
