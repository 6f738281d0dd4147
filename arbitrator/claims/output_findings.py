"""The findings on a file of outputs, or on a classifier's API. Only the fingerprint tests them."""

import math

import numpy as np

from arbitrator.claims.committed_images import PROBES, images_by_role, probe_set
from arbitrator.claims.committed_models import registered_embeddings
from arbitrator.claims.fingerprint import run_fingerprint_test
from arbitrator.claims.readings import ShownOutputs
from arbitrator.claims.selection import probe_rows, select_for_api
from arbitrator.claims.suspect_answers import query_remote_suspect
from arbitrator.context import Context
from arbitrator.schemas import Claim, Registration, RemoteSuspect, UploadedOutputs
from arbitrator.suspects.current_job import current_job
from arbitrator.suspects.remote.answer_store import UnusableAnswersError
from arbitrator.verdicts.verdict import Findings, JudgedOutputs
from encoderguard.arrays import Floats
from encoderguard.errors import DataError
from encoderguard.fingerprint.detection.outcomes import TEST_NAME
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.relatedness import seems_related
from encoderguard.progress import Progress


def examine_outputs(
    context: Context, party: str, claim: Claim, registration: Registration, progress: Progress
) -> Findings:
    """Test the claim's file for the mark, or the class scores that its API gives for the probes."""
    images, suspect = images_by_role(context, party, registration), claim.request.suspect
    if isinstance(suspect, RemoteSuspect):
        selections = select_for_api(images, suspect, registration)
        answers = query_remote_suspect(context, claim, selections, progress)
        scores = _checked_scores(np.asarray(answers.observations[PROBES].plain))
        shown = ShownOutputs(selections[PROBES].committed, selections[PROBES].rows, scores)
        identity, remote = answers.identity, answers.remote
    else:
        current_job.get().note_answer()
        upload, committed = context.registry.get(party, UploadedOutputs, suspect), probe_set(images)
        shown = ShownOutputs(committed, probe_rows(committed), context.uploads.outputs(upload))
        identity, remote = upload.identity, None
    outcome, traced, tracing = run_fingerprint_test(
        context, party, registration, shown, tests=1, progress=progress
    )
    judged = JudgedOutputs(kind=shown.outputs.kind, rows=len(shown.outputs.values))
    if remote is None and outcome.log10_p > math.log10(registration.level):
        registered, _ = registered_embeddings(context, registration, shown.committed, shown.rows)
        if not seems_related(shown.outputs, registered):
            judged = judged.model_copy(update={"seems_unrelated": True})
    return Findings(
        format_version=3,
        tests={TEST_NAME: outcome},
        traced=traced,
        tracing=tracing,
        outputs=judged,
        suspect_identity=identity,
        remote=remote,
    )


def _checked_scores(scores: Floats) -> SuspectOutputs:
    try:
        return SuspectOutputs.of(scores, "scores", images=len(scores), name="The API's answers")
    except DataError as error:
        raise UnusableAnswersError(str(error)) from error
