"""Making the annex from the owner's ledger, and adding it to a saved report."""

import logging
from datetime import UTC, date, datetime
from pathlib import Path

from arbitrator.lodgings.slot_tree import SlotProof
from arbitrator.verdicts.report import ANNEX_PLACE, REPORT_FILE, render_report
from arbitrator.verdicts.verdict import Verdict
from encoderguard.errors import EncoderGuardError
from encoderguard.reports.pages import render_page
from encoderguard.storage.files import write_together
from service.ledger.holders import Holder
from workbench.operations.annex.proofs import LodgedName, check_annex
from workbench.operations.annex.record import (
    ANNEX_FILE,
    Annex,
    AnnexedPurchase,
    AnnexedSlot,
    MarkOfPurchase,
)
from workbench.operations.lodging import prove_slots
from workbench.operations.naming import Naming

logger = logging.getLogger(__name__)


def annex_after_claim(verdict: Verdict, naming: Naming | None, folder: Path) -> list[LodgedName]:
    """Add the annex to a new verdict's folder, if an account is named, and return what it proves.

    A failure is only logged, since the verdict is saved and the annex can be added later.
    """
    if not (naming and naming.names_anyone):
        return []
    try:
        return add_annex(verdict, naming, folder, force=True)
    except EncoderGuardError as error:
        logger.warning(f"The report has no annex. {error}")
        return []


def add_annex(verdict: Verdict, naming: Naming, folder: Path, *, force: bool) -> list[LodgedName]:
    """Write the annex into a verdict's folder and its report, and return what it proves.

    The annex is inserted into the saved report. A report that has an annex already, or no place for
    one, is rendered afresh, which takes `force`.
    """
    report_path, annex_path = folder / REPORT_FILE, folder / ANNEX_FILE
    saved = report_path.read_bytes() if report_path.exists() else None
    place = ANNEX_PLACE.encode()
    if annex_path.exists() and not force:
        raise EncoderGuardError(f"{annex_path} exists. Add --force to make the annex again.")
    if saved is not None and not (place in saved and verdict.claim.encode() in saved):
        if not force:
            raise EncoderGuardError(
                f"{report_path} has no place for this verdict's annex. Add --force to replace it "
                "by a new report."
            )
        saved = None
    annex = make_annex(verdict, naming)
    report = (saved or render_report(verdict).encode()).replace(
        place, render_annex(annex, verdict).encode()
    )
    write_together({annex_path: annex.to_bytes(), report_path: report})
    return check_annex(annex, verdict, str(annex_path))


def make_annex(verdict: Verdict, naming: Naming) -> Annex:
    """State what the ledger has on each traced slot, with a proof for each list that was lodged."""
    named = [holder.slot for holder in naming.by_slot.values() if holder.account]
    roots = [each.root for each in verdict.lodgings or ()]
    proofs = prove_slots(naming.ledger, named, roots) if roots else {}
    slots = [
        _annexed_slot(holder, verdict.registration, proofs.get(holder.slot, []))
        for holder in naming.by_slot.values()
    ]
    return Annex(claim=verdict.claim, made_at=datetime.now(UTC), slots=slots)


def _annexed_slot(holder: Holder, registration: str, proofs: list[SlotProof | None]) -> AnnexedSlot:
    marks: dict[str, MarkOfPurchase] = {registration: "tested", "": "none"}
    opened_at = holder.account.opened_at if holder.account else None
    return AnnexedSlot(
        slot=holder.slot,
        account=holder.account.name if holder.account else None,
        opened_at=None if opened_at is None else datetime.fromtimestamp(opened_at, UTC),
        purchases=[
            AnnexedPurchase(
                day=date.fromisoformat(each.day),
                model=each.model,
                mark=marks.get(each.registration, "other"),
                images=each.images,
            )
            for each in holder.purchases
        ],
        unrecorded_images=holder.unrecorded_images,
        warnings=holder.warnings,
        proofs=proofs,
    )


def render_annex(annex: Annex, verdict: Verdict) -> str:
    """Return the annex as a section of HTML, for the end of the verdict's report."""
    return render_page(
        Path(__file__).with_name("annex.html"),
        annex=annex,
        v=verdict,
        lodged={each.slot: each for each in check_annex(annex, verdict, "The annex")},
        claim_day=(verdict.claimed_at or verdict.decided_at).astimezone(UTC).date(),
    )
