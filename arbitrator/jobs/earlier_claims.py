"""Working out whether a suspect answered, for the claims from before jobs had a `JobHistory`."""

import re

from arbitrator.context import Context
from arbitrator.schemas import Claim
from arbitrator.suspects.remote.answer_store import has_answers

# The errors of those claims that do not come from an answer. Any other may be about a first answer
# that was too unusable to be stored.
_ERROR_WITHOUT_ANSWER = re.compile(
    r"\S+ answered (\d{3}:|with a redirect)|Cannot reach |This arbitrator may not query "
    r"|The job was interrupted too often"
)


def add_missing_histories(context: Context) -> None:
    """Give a history to each claim that was started without one, unless it has its verdict."""
    for party, claim in context.registry.entries_of_all_parties(Claim):
        if claim.attempts and claim.status != "done":
            with context.registry.records(party) as records:
                if records.find_history(claim.id) is None:
                    records.add_to_history(claim.id, answered=_may_have_answered(context, claim))


def _may_have_answered(context: Context, claim: Claim) -> bool:
    if not claim.request.is_remote:
        return True  # Nothing shows how far an uploaded suspect got.
    if has_answers(context.answers_folder(claim.first_claim_id)):
        return True
    return claim.error is not None and not _ERROR_WITHOUT_ANSWER.match(claim.error)
