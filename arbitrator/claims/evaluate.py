"""The long computations behind each kind of job."""

from collections.abc import Iterator
from importlib.metadata import version

from filelock import FileLock

from arbitrator.claims.decision import reach_verdict
from arbitrator.claims.findings import Examination
from arbitrator.claims.image_sets import (
    delete_kept,
    enrolled_exhibit,
    own_split_exhibit,
    references_of,
)
from arbitrator.claims.tries import counts_of, name_suspects
from arbitrator.context import Context
from arbitrator.dataset_inference.inference import infer
from arbitrator.dataset_inference.observation import Embedder
from arbitrator.dataset_inference.outcomes import Inference
from arbitrator.schemas import Claim, ComparisonJob, Enrolment, InferenceJob, Registration
from arbitrator.verdicts.verdict import Findings, Verdict
from encoderguard.progress import Progress, silent
from encoderguard.similarity.comparison import compare
from encoderguard.similarity.scores import Similarity


class Casework:
    def __init__(self, office: Context) -> None:
        self._office = office
        self._registry, self._uploads = office.registry, office.uploads

    def prepare(self, party: str, entry_id: str) -> None:
        """Train the references of an enrolment, or of an owner's own split, ahead of any claim."""
        if entry_id.startswith(Enrolment.kind):
            enrolment = self._registry.get(party, Enrolment, entry_id)
            datasets = [enrolment.dataset]
            exhibit = enrolled_exhibit(self._office, party, enrolment)
        else:
            registration = self._registry.get(party, Registration, entry_id)
            datasets = registration.own_datasets
            if (own := own_split_exhibit(self._office, registration)) is None:
                return
            exhibit = own
        references_of(self._office, exhibit, silent)
        if not all(map(self._uploads.exists, datasets)):  # Deleted in the meantime.
            delete_kept(self._office, entry_id)

    def judge(self, party: str, claim: Claim, progress: Progress) -> Verdict:
        registration = self._registry.get(party, Registration, claim.request.registration)
        findings = self._findings(party, claim, registration, progress)
        with self._registry.records(party) as records:
            enrolment = (
                records.get(Enrolment, registration.enrolment) if registration.enrolment else None
            )
            counts = counts_of(records)
        verdict = reach_verdict(
            findings,
            party=party,
            counts=counts,
            claim=claim,
            registration=registration,
            enrolment=enrolment,
        )
        return self._office.signer.sign(verdict)

    def _findings(
        self, party: str, claim: Claim, registration: Registration, progress: Progress
    ) -> Findings:
        """The first findings on a suspect stand. Another CPU could round its way to others."""
        with self._registry.records(party) as records:
            (name,) = name_suspects(records, [claim])
        folder = self._office.state / "findings" / registration.id
        path = folder / f"{name}-{version('encoderguard')}.json"
        if not path.exists():
            findings = Examination(self._office, party, claim, registration, progress).findings()
            with FileLock(folder / ".lock"):
                if not path.exists():
                    findings.write(path)
        return Findings.read(path)

    def compare(self, job: ComparisonJob, progress: Progress) -> Similarity:
        request = job.request
        with (
            self._uploads.encoder(request.first, "The first encoder") as first,
            self._uploads.encoder(request.second, "The second encoder") as second,
        ):
            images = self._uploads.images(request.dataset)
            return compare(first, second, images, seed=request.seed, progress=progress)

    def infer(self, job: InferenceJob, progress: Progress) -> Inference:
        request = job.request

        def one_at_a_time() -> Iterator[Embedder]:
            for upload_id in request.references:
                with self._uploads.encoder(upload_id, "A reference") as reference:
                    yield reference

        with self._uploads.encoder(request.suspect, "The suspect") as suspect:
            return infer(
                suspect,
                self._uploads.images(request.members),
                self._uploads.images(request.held_out),
                request.settings,
                references=one_at_a_time() if request.references else None,
                seed=request.seed,
                device=self._office.device,
                progress=progress,
            )
