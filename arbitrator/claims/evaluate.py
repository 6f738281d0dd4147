"""Evaluating one claim: its findings, the decision on them, and the signature."""

from importlib.metadata import version

from filelock import FileLock

from arbitrator.claims.decision import reach_verdict
from arbitrator.claims.findings import examine_suspect
from arbitrator.claims.output_findings import examine_outputs
from arbitrator.context import Context
from arbitrator.schemas import Claim, Registration
from arbitrator.verdicts.verdict import Findings, Verdict
from encoderguard.progress import Progress


def evaluate_claim(context: Context, party: str, claim: Claim, progress: Progress) -> Verdict:
    """Test the claim's suspect, and return the signed verdict."""
    registration = context.registry.get(party, Registration, claim.request.registration)
    findings = _load_or_compute_findings(context, party, claim, registration, progress)
    with context.registry.records(party) as records:
        verdict = reach_verdict(records, claim, registration, findings)
    return context.signer.sign(verdict)


def _load_or_compute_findings(
    context: Context, party: str, claim: Claim, registration: Registration, progress: Progress
) -> Findings:
    """Return the first findings that this release made on the suspect under this registration.

    They are stored and never computed again, since another CPU's rounding could change them.
    """
    with context.registry.records(party) as records:
        (suspect,) = records.distinct_suspects([claim])
    folder = context.findings_folder(registration.id)
    path = folder / f"{suspect}-{version('encoderguard')}.json"
    if not path.exists():
        examine = examine_outputs if claim.request.is_on_outputs else examine_suspect
        findings = examine(context, party, claim, registration, progress)
        with FileLock(folder / ".lock"):
            if not path.exists():
                findings.write(path)
    return Findings.read(path)
