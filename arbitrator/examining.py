"""Looking at one claim's suspect: the tests, and how it relates to the registered encoder."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from arbitrator.exhibits import exhibits_of, references_of
from arbitrator.likeness import find_match, similarity_histograms
from arbitrator.office import Office
from arbitrator.ownership.inference import TESTS, Trial, check_blindly, run_tests
from arbitrator.ownership.observation import Observation, embed_plain, observe
from arbitrator.ownership.references import References
from arbitrator.ownership.results import Settings
from arbitrator.suspects.answers import Answers, UnusableAnswersError
from arbitrator.suspects.hosts import listed_endpoint
from arbitrator.suspects.querying import Showing, exposure_of, query, within_budget
from arbitrator.suspects.remote_api import RemoteApi
from arbitrator.verdict import Findings, Match, OwnSplit, RemoteAnswers, SimilarityHistograms
from arbitrator.wire import Claim, Dataset, Registration, RemoteSuspect
from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative
from encoderguard.errors import EncoderError
from encoderguard.progress import Progress, renamed
from encoderguard.seeds import derive_seed
from encoderguard.similarity.comparison import score_embeddings
from encoderguard.similarity.scores import Similarity

_MOST_COMPARED = 4000  # Mutual information is quadratic in it.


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
        office: Office,
        party: str,
        claim: Claim,
        registration: Registration,
        progress: Progress,
    ) -> None:
        self._office, self._party, self._progress = office, party, progress
        self._claim, self._registration = claim, registration
        self._exhibits = exhibits_of(office, party, registration)
        self._references = {
            role: references_of(office, exhibit, progress)
            for role, exhibit in self._exhibits.items()
            if exhibit.pool
        }

    def findings(self) -> Findings:
        suspect = self._claim.request.suspect
        seen = self._query(suspect) if isinstance(suspect, RemoteSuspect) else self._run(suspect)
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
        similarity, histograms, match = self._compare(seen)
        enrolled, own = trials.get("enrolled"), trials.get("own split")
        return Findings(
            tests=run_tests(enrolled, self._registration.tests) if enrolled else {},
            own_split=self._support(own) if own else None,
            similarity=similarity,
            similarity_histograms=histograms,
            match=match,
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
        showings = within_budget(self._exhibits, suspect.max_queries)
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
        pool = exhibit.pool or trial.pool
        return OwnSplit(
            tests=run_tests(trial, list(TESTS)),
            blind_check=check_blindly(pool, self._references["own split"], trial.seed),
            members_sha256=members,
            held_out_sha256=held_out,
            settings=exhibit.settings or Settings(),
        )

    def _compare(self, seen: Seen) -> tuple[Similarity, SimilarityHistograms, Match | None]:
        role, showing = next(iter(seen.showings.items()))
        views, seed = showing.exhibit.views, showing.exhibit.seed
        generator = np.random.default_rng(derive_seed(seed, "comparison"))
        chosen = np.sort(generator.permutation(len(showing.rows))[:_MOST_COMPARED])
        rows, suspect = showing.rows[chosen], np.asarray(seen.observations[role].plain[chosen])
        name = "The registered encoder"
        with self._office.uploads.encoder(self._registration.encoder, name) as encoder:
            registered = embed_plain(encoder, views, rows)
            twin = encoder.untrained(derive_seed(seed, "baseline"))
            unrelated = (
                embed_plain(twin, views, rows) if twin else generator.permutation(registered)
            )
        require_informative(registered, name)

        baseline = unrelated, "an untrained encoder" if twin else "other images' embeddings"
        trained = self._trained_reference(role)
        if trained and (
            suspect.shape != registered.shape or trained.embeddings.shape[1] == suspect.shape[1]
        ):
            baseline = trained.embeddings[rows], "an encoder trained independently on the pool"
        return (
            score_embeddings(registered, suspect, unrelated),
            similarity_histograms(registered, suspect, *baseline),
            self._match(seen, registered, suspect),
        )

    def _trained_reference(self, role: str) -> References | None:
        settings = self._exhibits[role].settings
        return self._references[role] if settings and settings.references else None

    def _match(self, seen: Seen, registered: Floats, suspect: Floats) -> Match | None:
        finding = f"matches the encoder registered on {self._registration.created_at:%Y-%m-%d}"
        if seen.identity == self._registration.encoder_identity:
            return Match(finding=finding, by="identity", explained_variance=1)
        found = find_match(registered, suspect)
        return Match(finding=finding, by=found[0], explained_variance=found[1]) if found else None
