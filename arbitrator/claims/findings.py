"""Looking at one claim's suspect: the tests, and how it relates to the registered encoder."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from arbitrator.claims.fingerprint import examine_for_mark
from arbitrator.claims.image_sets import exhibits_of, references_of
from arbitrator.claims.plain_embeddings import PlainAnswers, beside_registered
from arbitrator.claims.queries import MORE_PROBES, Showing, exposure_of, query, within_budget
from arbitrator.context import Context
from arbitrator.dataset_inference.inference import TESTS, Trial, check_blindly, run_tests
from arbitrator.dataset_inference.observation import Observation, observe
from arbitrator.dataset_inference.outcomes import Outcome
from arbitrator.schemas import Claim, Dataset, Registration, RemoteSuspect
from arbitrator.suspects.remote.answer_store import Answers, UnusableAnswersError
from arbitrator.suspects.remote.client import RemoteApi
from arbitrator.suspects.remote.hosts import listed_endpoint
from arbitrator.verdicts.verdict import Findings, OwnSplit, RemoteAnswers
from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative
from encoderguard.errors import EncoderError
from encoderguard.fingerprint.detection.outcomes import TEST_NAME, FingerprintOutcome
from encoderguard.fingerprint.settings import MAX_PROBES
from encoderguard.progress import Progress, renamed
from encoderguard.seeds import derive_seed


@dataclass(frozen=True)
class Seen:
    """A suspect's answers to each showing."""

    showings: Mapping[str, Showing]
    observations: Mapping[str, Observation]
    identity: str
    architecture: str | None = None
    remote: RemoteAnswers | None = None


class Examination:
    def __init__(
        self,
        office: Context,
        party: str,
        claim: Claim,
        registration: Registration,
        progress: Progress,
    ) -> None:
        self._office, self._party, self._progress = office, party, progress
        self._claim, self._registration = claim, registration
        self._exhibits = exhibits_of(office, party, registration)
        self._first = next(iter(self._exhibits.values()))
        self._references = {
            role: references_of(office, exhibit, progress)
            for role, exhibit in self._exhibits.items()
            if exhibit.sides
        }

    def findings(self) -> Findings:
        suspect = self._claim.request.suspect
        seen = self._query(suspect) if isinstance(suspect, RemoteSuspect) else self._run(suspect)
        answers = self._plain_answers(seen)
        self._progress("Testing", 0, 1)
        trials = {
            role: Trial(
                seen.observations[role],
                showing.pool,
                self._references[role].select(showing.rows),
                showing.exhibit.seed,
            )
            for role, showing in seen.showings.items()
            if showing.pool
        }
        tests: dict[str, Outcome | FingerprintOutcome] = {}
        traced = tracing = None
        if self._registration.fingerprint:
            tests[TEST_NAME], traced, tracing = examine_for_mark(
                self._office, self._party, self._registration, answers
            )
        if enrolled := trials.get("enrolled"):
            tests |= run_tests(
                enrolled, [name for name in self._registration.tests if name in TESTS]
            )
        similarity, histograms = answers.compared(self._trained_reference())
        own = trials.get("own split")
        return Findings(
            format_version=2 if tracing else 1,
            tests=tests,
            traced=traced,
            tracing=tracing,
            own_split=self._support(own) if own else None,
            similarity=similarity,
            similarity_histograms=histograms,
            match=answers.match(self._registration, seen.identity),
            suspect_identity=seen.identity,
            suspect_architecture=seen.architecture,
            remote=seen.remote,
        )

    def _run(self, upload_id: str) -> Seen:
        showings = {role: Showing.of(exhibit) for role, exhibit in self._exhibits.items()}
        progress = renamed(self._progress, "Scoring the suspect")
        with self._office.uploads.encoder(upload_id, "The suspect") as suspect:
            observations = {
                role: observe(suspect, showing.exhibit.views, progress, showing.rows)
                for role, showing in showings.items()
            }
        for observation in observations.values():
            require_informative(observation.plain, suspect.name)
        return Seen(showings, observations, suspect.identity, suspect.architecture)

    def _query(self, suspect: RemoteSuspect) -> Seen:
        office, first = self._office, self._claim.first
        showings = within_budget(self._exhibits, suspect.max_queries, self._registration)
        endpoint = listed_endpoint(suspect, office.limits.suspect_hosts)
        observations, digest = {}, hashlib.sha256()
        with RemoteApi(endpoint, suspect, office.suspect_keys.get(self._claim.id)) as api:
            for number, (role, showing) in enumerate(showings.items()):
                answers = Answers(office.answers_folder(first) / str(number))
                seed = office.secret.derive("queries", first, role).as_seed()
                observations[role] = query(api, showing, answers, seed, self._progress)
                for rows in answers:
                    digest.update(rows.tobytes())
        try:
            for observation in observations.values():
                require_informative(observation.plain, "The suspect")
        except EncoderError as error:
            raise UnusableAnswersError(str(error)) from error
        remote = RemoteAnswers(
            url=str(endpoint),
            model=suspect.model,
            format=suspect.format,
            sha256=digest.hexdigest(),
            **dict(exposure_of(showings)),
        )
        return Seen(showings, observations, remote.sha256, remote=remote)

    def _support(self, trial: Trial) -> OwnSplit:
        """The blind check sees the whole split, however little of it the suspect did."""
        registration, exhibit = self._registration, self._exhibits["own split"]
        members, held_out = (
            self._office.registry.get(self._party, Dataset, dataset or "").sha256
            for dataset in (registration.members, registration.held_out)
        )
        assert exhibit.sides
        return OwnSplit(
            tests=run_tests(trial, list(TESTS)),
            blind_check=check_blindly(
                exhibit.sides.pool, self._references["own split"], trial.seed
            ),
            members_sha256=members,
            held_out_sha256=held_out,
            settings=exhibit.sides.settings,
        )

    def _trained_reference(self) -> Floats | None:
        """Its embeddings of the first exhibit."""
        role, sides = next(iter(self._exhibits)), self._first.sides
        return self._references[role].embeddings if sides and sides.settings.references else None

    def _plain_answers(self, seen: Seen) -> PlainAnswers:
        first = next(iter(seen.showings))
        roles = [first, *seen.showings.keys() & {MORE_PROBES}]
        rows = np.concatenate([seen.showings[role].rows for role in roles])
        order = np.random.default_rng(derive_seed(self._first.seed, "comparison"))
        chosen = np.sort(order.permutation(len(rows))[:MAX_PROBES])
        plain = [seen.observations[role].plain for role in roles]
        suspect = np.asarray((np.concatenate(plain) if plain[1:] else plain[0])[chosen])
        self._progress("Running the registered encoder", 0, 1)
        return beside_registered(
            self._office, self._registration, self._first, rows[chosen], suspect
        )
