"""Getting a suspect's answers to the committed images, by running it or by querying its API."""

import hashlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass

import httpx
import numpy as np

from arbitrator.claims.committed_images import CommittedImages, images_by_role
from arbitrator.claims.selection import Selection, exposure_of, select_for_api
from arbitrator.context import Context
from arbitrator.dataset_inference.observation import Observation, observe
from arbitrator.schemas import Claim, Registration, RemoteSuspect
from arbitrator.suspects.current_job import current_job
from arbitrator.suspects.remote.answer_store import AnswerStore, UnusableAnswersError, has_answers
from arbitrator.suspects.remote.client import RemoteApi
from arbitrator.suspects.remote.hosts import allowed_endpoint
from arbitrator.verdicts.verdict import RemoteAnswers
from encoderguard.api.remote_formats import IMAGES_PER_REQUEST, TOO_MANY_IMAGES_STATUSES
from encoderguard.arrays import Indices
from encoderguard.embeddings import require_informative
from encoderguard.errors import ApiError, EncoderError
from encoderguard.progress import Progress, as_stage, silent
from encoderguard.seeds import derive_seed
from encoderguard.storage.files import write_atomically

_AS_GIVEN_FILE = "url-as-given.v1"
"""An empty file beside a claim's answers, which says that no route is added to its URL."""
# Many claims may query their APIs at once, but only one at a time decodes its committed images.
_decoding = threading.Lock()


@dataclass(frozen=True)
class SuspectAnswers:
    """The images that a suspect was shown and its embeddings of them, both by role."""

    selections: Mapping[str, Selection]
    observations: Mapping[str, Observation]
    identity: str
    """A bundle's identity, or the hash of an API's answers."""
    architecture: str | None = None
    remote: RemoteAnswers | None = None


def run_uploaded_suspect(
    context: Context, upload_id: str, images: Mapping[str, CommittedImages], progress: Progress
) -> SuspectAnswers:
    """Run an uploaded encoder on the committed images, in a child process."""
    selections = {role: Selection.draw(committed) for role, committed in images.items()}
    scoring = as_stage(progress, "Scoring the suspect")
    with context.uploads.encoder(upload_id, "The suspect") as suspect:
        current_job.get().note_answer()  # Even its error could tell the party about the images.
        observations = {
            role: observe(suspect, selection.committed.views, scoring, selection.rows)
            for role, selection in selections.items()
        }
    for observation in observations.values():
        require_informative(observation.plain, suspect.name)
    return SuspectAnswers(selections, observations, suspect.identity, suspect.architecture)


def store_remote_answers(context: Context, party: str, claim: Claim, progress: Progress) -> None:
    """Get and store every answer that a claim needs from its API, and compute nothing from them."""
    suspect = claim.request.suspect
    assert isinstance(suspect, RemoteSuspect)
    registration = context.registry.get(party, Registration, claim.request.registration)
    with _decoding:
        progress("Preparing the images", 0, 1)
        images = images_by_role(context, party, registration)
        selections = select_for_api(images, suspect, registration)
        for selection in selections.values():
            _ = selection.committed.views  # The first use of the views decodes the images.
    _query_all(context, claim, selections, progress)


def query_remote_suspect(
    context: Context, claim: Claim, selections: Mapping[str, Selection], progress: Progress
) -> SuspectAnswers:
    """Return an API's answers to the selected images, after asking for any that are not stored."""
    suspect = claim.request.suspect
    assert isinstance(suspect, RemoteSuspect)
    observations, digest = {}, hashlib.sha256()
    for role, (store, order) in _query_all(context, claim, selections, progress).items():
        per_image = selections[role].committed.views.per_image
        observations[role] = Observation.gather(store, order, per_image, silent)
        for embeddings in store:
            digest.update(embeddings.tobytes())
    try:
        for observation in observations.values():
            require_informative(observation.plain, "The suspect")
    except EncoderError as error:
        raise UnusableAnswersError(str(error)) from error
    remote = RemoteAnswers(
        url=str(_endpoint(context, claim)),
        model=suspect.model,
        format=suspect.format,
        sha256=digest.hexdigest(),
        **dict(exposure_of(selections)),
    )
    return SuspectAnswers(selections, observations, remote.sha256, remote=remote)


def _query_all(
    context: Context, claim: Claim, selections: Mapping[str, Selection], progress: Progress
) -> dict[str, tuple[AnswerStore, Indices]]:
    """Ask the claim's API for what is not stored. Return each role's answers, and their order."""
    folder, endpoint = context.answers_folder(claim.first_claim_id), _endpoint(context, claim)
    try:
        return _query_at(endpoint, context, claim, selections, progress)
    except ApiError as error:
        if error.status not in (404, 405) or has_answers(folder):
            raise
        # The path that was taken for a prefix may be a route with an unusual name.
        write_atomically(folder / _AS_GIVEN_FILE, b"")
        if (as_given := _endpoint(context, claim)) == endpoint:
            raise
    return _query_at(as_given, context, claim, selections, progress)


def _endpoint(context: Context, claim: Claim) -> httpx.URL:
    """Return the URL at which a claim's API is queried."""
    suspect = claim.request.suspect
    assert isinstance(suspect, RemoteSuspect)
    as_given = (context.answers_folder(claim.first_claim_id) / _AS_GIVEN_FILE).exists()
    return allowed_endpoint(suspect, context.limits.suspect_hosts, as_given=as_given)


def _query_at(
    endpoint: httpx.URL,
    context: Context,
    claim: Claim,
    selections: Mapping[str, Selection],
    progress: Progress,
) -> dict[str, tuple[AnswerStore, Indices]]:
    suspect, first_claim_id, answers = claim.request.suspect, claim.first_claim_id, {}
    assert isinstance(suspect, RemoteSuspect)
    with RemoteApi(endpoint, suspect, context.suspect_keys.get(claim.id), current_job.get()) as api:
        for number, (role, selection) in enumerate(selections.items()):
            store = AnswerStore(context.answers_folder(first_claim_id) / str(number))
            seed = context.secret.derive("queries", first_claim_id, role).as_seed()
            answers[role] = store, _query(api, selection, store, seed, progress)
    return answers


def _query(
    api: RemoteApi, selection: Selection, store: AnswerStore, secret_seed: int, progress: Progress
) -> Indices:
    """Ask for every view of the selected images in a secret order, going on from the store.

    Each view is shuffled on its own, so that an image's views do not arrive together. Return the
    order, as `Observation.gather` takes it.
    """
    views = selection.committed.views
    order = np.random.default_rng(derive_seed(secret_seed, "order")).permutation(selection.queries)
    cells, batch_size = views.cells(selection.rows)[order], IMAGES_PER_REQUEST
    while store.count < len(cells):
        progress("Querying the suspect", store.count, len(cells))
        batch = cells[store.count : store.count + batch_size]
        # A service refuses a known key with another body, so the "2" must change with the body.
        idempotency_key = hashlib.sha256(f"2 {secret_seed} {store.count} {len(batch)}".encode())
        try:
            store.add(api.ask(views.pixels(batch), idempotency_key.hexdigest()))
        except ApiError as error:
            if error.status not in TOO_MANY_IMAGES_STATUSES or len(batch) == 1:
                raise
            batch_size = len(batch) // 2
    return order
