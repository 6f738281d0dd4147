"""A claim's findings: the tests of its suspect, and its likeness to the registered encoder."""

from arbitrator.claims.committed_images import ENROLLED, OWN_SPLIT, CommittedImages, images_by_role
from arbitrator.claims.fingerprint import run_fingerprint_test
from arbitrator.claims.probe_embeddings import embed_probes
from arbitrator.claims.readings import ShownOutputs
from arbitrator.claims.references import load_or_train_references
from arbitrator.claims.selection import select_for_api
from arbitrator.claims.suspect_answers import query_remote_suspect, run_uploaded_suspect
from arbitrator.context import Context
from arbitrator.dataset_inference.inference import InferenceInputs, run_blind_check, run_tests
from arbitrator.dataset_inference.outcomes import InferenceOutcome, deciding_tests
from arbitrator.dataset_inference.references import References
from arbitrator.schemas import Claim, Dataset, Registration, RemoteSuspect
from arbitrator.verdicts.verdict import Findings, OwnSplit
from encoderguard.fingerprint.detection.outcomes import TEST_NAME, FingerprintOutcome
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.progress import Progress


def examine_suspect(
    context: Context, party: str, claim: Claim, registration: Registration, progress: Progress
) -> Findings:
    """Show the claim's suspect the committed images, and run every test on its answers."""
    images = images_by_role(context, party, registration)
    references = {
        role: load_or_train_references(context, committed, progress)
        for role, committed in images.items()
        if committed.inference
    }

    suspect = claim.request.suspect
    if isinstance(suspect, RemoteSuspect):
        selections = select_for_api(images, suspect, registration)
        answers = query_remote_suspect(context, claim, selections, progress)
    else:
        answers = run_uploaded_suspect(context, suspect, images, progress)
    progress("Running the registered encoder", 0, 1)
    probes = embed_probes(context, registration, answers)

    progress("Testing", 0, 1)
    inputs = {
        role: InferenceInputs(
            answers.observations[role],
            selection.pool,
            references[role].select(selection.rows),
            selection.committed.seed,
        )
        for role, selection in answers.selections.items()
        if selection.pool
    }
    tests: dict[str, InferenceOutcome | FingerprintOutcome] = {}
    traced = tracing = own_split = None
    if registration.fingerprint:
        outputs = SuspectOutputs("embeddings", probes.suspect)
        shown = ShownOutputs(probes.committed, probes.rows, outputs)
        tests[TEST_NAME], traced, tracing = run_fingerprint_test(
            context, party, registration, shown, len(deciding_tests(registration.tests)), progress
        )
    if ENROLLED in inputs:
        tests |= run_tests(inputs[ENROLLED], registration.tests)
    similarity, histograms = probes.similarity(references.get(probes.role))
    if OWN_SPLIT in inputs:
        with context.registry.records(party) as records:
            datasets = [records.get(Dataset, each) for each in registration.own_datasets]
        own_split = _test_own_split(
            datasets, images[OWN_SPLIT], references[OWN_SPLIT], inputs[OWN_SPLIT]
        )
    return Findings(
        format_version=3 if registration.format_version >= 7 else 2 if tracing else 1,
        tests=tests,
        traced=traced,
        tracing=tracing,
        own_split=own_split,
        similarity=similarity,
        similarity_histograms=histograms,
        match=probes.match(registration, answers.identity),
        suspect_identity=answers.identity,
        suspect_architecture=answers.architecture,
        remote=answers.remote,
    )


def _test_own_split(
    datasets: list[Dataset],
    committed: CommittedImages,
    references: References,
    inputs: InferenceInputs,
) -> OwnSplit:
    """Run dataset inference and the blind check on the owner's own split.

    The blind check sees the whole split, however little of it the suspect was shown.
    """
    assert committed.inference
    members, held_out = datasets
    return OwnSplit(
        tests=run_tests(inputs),
        blind_check=run_blind_check(committed.inference.pool, references, committed.seed),
        members_sha256=members.sha256,
        held_out_sha256=held_out.sha256,
        settings=committed.inference.settings,
    )
