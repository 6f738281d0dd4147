"""The long computations behind each kind of job."""

from pathlib import Path

import numpy as np

from arbitrator.judging import reach_verdict
from arbitrator.ownership.inference import Trial, infer, run_tests
from arbitrator.ownership.pool import Pool
from arbitrator.ownership.references import score_references
from arbitrator.ownership.results import Inference
from arbitrator.registry import Registry
from arbitrator.secret import Secret
from arbitrator.uploads import Uploads
from arbitrator.wire import Claim, ComparisonJob, Enrolment, InferenceJob, Registration, Verdict
from encoderguard.arrays import Floats
from encoderguard.files import atomic_write
from encoderguard.progress import Progress
from encoderguard.records import check_version
from encoderguard.similarity.comparison import compare
from encoderguard.similarity.scores import Similarity

_SCORES_FORMAT_VERSION = 1


class Casework:
    def __init__(
        self, state: Path, registry: Registry, uploads: Uploads, secret: Secret, device: str
    ) -> None:
        self._scores_folder = state / "reference-scores"
        self._registry = registry
        self._uploads = uploads
        self._secret = secret
        self._device = device

    def _pool(self, enrolment: Enrolment) -> Pool:
        images = self._uploads.images(enrolment.dataset)
        return Pool.from_indices(images, enrolment.members, enrolment.held_out)

    def _seed(self, party: str, enrolment: Enrolment) -> int:
        """For views and references: as secret as the split, and independent of it."""
        secret = self._secret.for_enrolment(party, enrolment.number, enrolment.dataset_sha256)
        return secret.derive("tests").as_seed()

    def reference_scores(self, party: str, enrolment: Enrolment, progress: Progress) -> Floats:
        """Computed once for an enrolment, and kept."""
        path = self._scores_folder / f"{enrolment.id}.npz"
        if not path.exists():
            scores = score_references(
                self._pool(enrolment).images,
                enrolment.settings,
                seed=self._seed(party, enrolment),
                device=self._device,
                progress=progress,
            )
            with atomic_write(path) as file:
                np.savez(file, format_version=_SCORES_FORMAT_VERSION, scores=scores)
        with np.load(path) as stored:
            check_version(path.name, int(stored["format_version"]), _SCORES_FORMAT_VERSION)
            return np.asarray(stored["scores"])

    def judge(self, party: str, claim: Claim, progress: Progress) -> Verdict:
        registration = self._registry.get(party, Registration, claim.request.registration)
        enrolment = self._registry.get(party, Enrolment, registration.enrolment)
        suspect = self._uploads.encoder(claim.request.suspect, "The suspect")
        pool, seed = self._pool(enrolment), self._seed(party, enrolment)
        references = self.reference_scores(party, enrolment, progress)
        trial = Trial(suspect, pool, enrolment.settings, references, seed, progress)
        tests = run_tests(trial, registration.tests)
        registered = self._uploads.encoder(registration.encoder, "The registered encoder")
        return reach_verdict(
            claim,
            registration,
            enrolment,
            suspect_identity=suspect.identity,
            tests=tests,
            similarity=compare(registered, suspect, pool.images, progress=progress),
        )

    def compare(self, job: ComparisonJob, progress: Progress) -> Similarity:
        request = job.request
        return compare(
            self._uploads.encoder(request.first, "The first encoder"),
            self._uploads.encoder(request.second, "The second encoder"),
            self._uploads.images(request.dataset),
            seed=request.seed,
            progress=progress,
        )

    def infer(self, job: InferenceJob, progress: Progress) -> Inference:
        request = job.request
        return infer(
            self._uploads.encoder(request.suspect, "The suspect"),
            self._uploads.images(request.members),
            self._uploads.images(request.held_out),
            request.settings,
            references=[self._uploads.encoder(each, "A reference") for each in request.references],
            seed=request.seed,
            device=self._device,
            progress=progress,
        )
