"""What a restore changes in a backup's registry, and what it tells the operator."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

from arbitrator.lodgings.schemas import Lodging
from arbitrator.schemas import Claim, Enrolment, Registration, now
from arbitrator.storage.databases import Rows
from arbitrator.storage.restores import RestoreRecord
from arbitrator.verdicts.verdict import Restore
from encoderguard.reports.wording import counted, exact_time

_OPEN_CLAIM_ERROR = (
    "The arbitrator was restored from a backup that was made while this claim was open. "
    "Submit it again, and it goes on from the stored answers."
)


def amend_for_restore(rows: Rows, replaced: Sequence[Rows], made_at: datetime) -> list[str]:
    """Change a backup's `rows` into the restored registry, and say what may have been lost.

    `replaced` are the registries that restores have set aside in the same state folder. Those of
    the same arbitrator know of keys and restores that came after the backup.
    """
    same = [other for other in replaced if _may_be_same_arbitrator(rows, other)]
    _record_restore(rows, same, Restore(backup_made_at=made_at, restored_at=now()))
    rotated, ended = _keep_newest_keys(rows, same), _end_open_claims_on_apis(rows)
    sentences = [
        f"The arbitrator is back at {exact_time(made_at)}. Any later party, upload, "
        "enrolment, registration, lodging or claim is lost, and any upload that was deleted since "
        "is back.",
        "A lost enrolment or registration must be made again, and gets a new split or key. "
        "No claim can rest on the lost one. Verdicts that the parties have saved still verify.",
        *_describe_known_losses(rows, same),
    ]
    if rotated:
        sentences.append(f"These parties keep the keys that they got since: {', '.join(rotated)}.")
    sentences.append(
        f"If any {'other ' if rotated else ''}party's key was rotated since the backup, its old "
        "key works again. Run `encoderguard arbitrator keys rotate PARTY` before you serve."
    )
    if ended:
        sentences.append(
            f"{counted(ended, 'open claim')} against an API ended as failed, since a backup holds "
            "no key to an API. Submitting such a claim again resumes it."
        )
    return [
        *sentences,
        "Every later verdict discloses this restore. An earlier release cannot read such a "
        "verdict, so tell the parties to upgrade.",
    ]


def _may_be_same_arbitrator(rows: Rows, other: Rows) -> bool:
    """Return False if the registries have different public keys. One never served has none."""
    return len({row["public_key_sha256"] for row in rows["arbitrator"] + other["arbitrator"]}) < 2


def _record_restore(rows: Rows, replaced: Sequence[Rows], restore: Restore) -> None:
    """Add this restore, after any earlier ones that only the replaced registries know of."""
    kept: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in rows["entries"]:
        kept[entry["party"]][entry["kind"]] += 1
    new = RestoreRecord(disclosed=restore, kept={party: dict(kept[party]) for party in kept})
    by_salt = {each.salt: each for each in _restores_in(rows)}
    for earlier in (each for other in replaced for each in _restores_in(other)):
        # The backup's entries never saw this restore's salt, so all of them count as kept.
        by_salt.setdefault(earlier.salt, earlier.model_copy(update={"kept": new.kept}))
    rows["restores"] = [{"body": each.model_dump_json()} for each in (*by_salt.values(), new)]


def _restores_in(rows: Rows) -> list[RestoreRecord]:
    return [RestoreRecord.model_validate_json(row["body"]) for row in rows["restores"]]


def _keep_newest_keys(rows: Rows, replaced: Sequence[Rows]) -> list[str]:
    """Give each party the newest key that any registry has, and name those whose key changed."""
    parties, rotated = {party["name"]: party for party in rows["parties"]}, set()
    for other in (party for registry in replaced for party in registry["parties"]):
        party = parties.get(other["name"])
        if party and other["key_issued_at"] > party["key_issued_at"]:
            party.update(other)
            rotated.add(party["name"])
    return sorted(rotated)


def _end_open_claims_on_apis(rows: Rows) -> int:
    """Fail the open claims against APIs so that they can be resumed, and return their number.

    Their keys are in no backup, and their parties may no longer want private images sent.
    """
    ended = 0
    for entry in rows["entries"]:
        if entry["kind"] == Claim.kind:
            claim = Claim.model_validate_json(entry["body"])
            if claim.request.is_remote and not claim.is_finished:
                failure = {"status": "failed", "error": _OPEN_CLAIM_ERROR, "resumable": True}
                failed = claim.model_copy(update=failure | {"progress": None})
                entry["body"] = failed.model_dump_json()
                ended += 1
    return ended


def _describe_known_losses(rows: Rows, replaced: Sequence[Rows]) -> list[str]:
    """Say for each party which tries and lodgings the replaced registries have, and `rows` lack."""
    kinds = (Enrolment.kind, Registration.kind, Lodging.kind, Claim.kind)
    kept = {entry["id"] for entry in rows["entries"]}
    entries = {entry["id"]: entry for registry in replaced for entry in registry["entries"]}
    lost: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries.values():
        if entry["kind"] in kinds and entry["id"] not in kept:
            lost[entry["party"]][entry["kind"]] += 1
    return [
        f"The party {party} has lost at least "
        f"{', '.join(counted(counts[kind], kind) for kind in kinds if counts[kind])}."
        for party, counts in sorted(lost.items())
    ]
