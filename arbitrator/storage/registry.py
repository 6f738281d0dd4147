"""The arbitrator's database: parties, and what each has committed. No entry is ever removed."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from arbitrator import schemas
from arbitrator.schemas import Entry
from arbitrator.storage.databases import open_registry
from arbitrator.storage.restores import RestoreRecord, read_restores
from arbitrator.verdicts.verdict import Counts
from encoderguard.api.keys import check_name, hash_key, new_key
from encoderguard.errors import ApiError, EncoderGuardError

AnyEntry = TypeVar("AnyEntry", bound=Entry)


def new_id(kind: type[Entry]) -> str:
    """Return a random id for an entry, which starts with the entry's kind."""
    return f"{kind.kind}_{secrets.token_hex(12)}"


def _history_id(job_id: str) -> str:
    return f"{schemas.JobHistory.kind}_{job_id.partition('_')[2]}"


class PartyRecords:
    """One party's entries, within one transaction.

    Another party's entry is as unknown here as one that never existed.
    """

    def __init__(self, connection: sa.Connection, entries: sa.Table, party: str) -> None:
        self._connection, self._entries, self.party = connection, entries, party

    def add(self, entry: AnyEntry) -> AnyEntry:
        """Store a new entry, and return it."""
        row = {"id": entry.id, "party": self.party, "kind": entry.kind}
        self._connection.execute(self._entries.insert().values(**row, body=entry.model_dump_json()))
        return entry

    def update(self, entry: AnyEntry, **fields: object) -> AnyEntry:
        """Store the entry with some fields replaced, and return it as it then is."""
        changed = entry.model_copy(update=fields)
        is_this_entry = self._has_party_and_kind(type(entry)) & (self._entries.c.id == entry.id)
        update = self._entries.update().where(is_this_entry)
        self._connection.execute(update.values(body=changed.model_dump_json()))
        return changed

    def get(self, kind: type[AnyEntry], entry_id: str) -> AnyEntry:
        """Return the party's entry with this id, or raise a 404."""
        # An unprintable id is never looked up, since PostgreSQL refuses a query that holds NUL.
        found = entry_id.isprintable() and self._select(kind, self._entries.c.id == entry_id)
        if not found:
            message = f"Your party has no {kind.kind} {entry_id[:60]!r}. Check the id and the key."
            raise ApiError(404, "not_found", message)
        return found[0]

    def all(self, kind: type[AnyEntry]) -> list[AnyEntry]:
        """Return the party's entries of one kind, oldest first."""
        return self._select(kind)

    def count(self, kind: type[Entry]) -> int:
        """Return how many entries of one kind the party has."""
        query = sa.select(sa.func.count()).where(self._has_party_and_kind(kind))
        return int(self._connection.execute(query).scalar_one())

    def find_history(self, job_id: str) -> schemas.JobHistory | None:
        """Return a job's history, or None if no worker has started the job."""
        found = self._select(schemas.JobHistory, self._entries.c.id == _history_id(job_id))
        return found[0] if found else None

    def add_to_history(
        self, job_id: str, *, seconds: float = 0, answered: bool = False
    ) -> schemas.JobHistory:
        """Add time or an answer to a job's history, which is begun if need be, and return it."""
        history = self.find_history(job_id)
        history = history or self.add(schemas.JobHistory(id=_history_id(job_id), job=job_id))
        if not seconds and (history.answered or not answered):
            return history
        return self.update(
            history, seconds=history.seconds + seconds, answered=history.answered or answered
        )

    def uploads(self) -> list[schemas.Upload]:
        """Return the party's uploads of every kind, oldest first, with those that it deleted."""
        found = [upload for kind in schemas.UPLOAD_KINDS.values() for upload in self.all(kind)]
        return sorted(found, key=lambda upload: upload.created_at)

    def get_upload(self, upload_id: str) -> schemas.Upload:
        """Return the party's upload of any kind with this id, or raise a 404."""
        if kind := schemas.UPLOAD_KINDS.get(upload_id.partition("_")[0]):
            return self.get(kind, upload_id)
        message = f"Your party has no upload {upload_id[:60]!r}. Check the id and the key."
        raise ApiError(404, "not_found", message)

    def model_ids(self, request: object) -> list[str]:
        """Return the ids of all the uploads that a request needs, other than its datasets."""
        match request:
            case schemas.ClaimRequest(suspect=suspect):
                registered = self.model_ids(self.get(schemas.Registration, request.registration))
                return [*registered, suspect] if isinstance(suspect, str) else registered
            case schemas.RegistrationRequest():
                basis = request.fingerprint.basis if request.fingerprint else None
                ids = [request.encoder, basis, request.adapter, *(request.shadows or ())]
                return [*filter(None, ids)]
            case schemas.ComparisonRequest() | schemas.InferenceRequest():
                return request.encoder_ids
        raise TypeError(f"Not a request: {request!r}")

    def require_models(self, request: object) -> None:
        """Refuse a request if any upload that it needs, other than a dataset, has been deleted."""
        for upload in map(self.get_upload, self.model_ids(request)):
            if upload.deleted_at:
                message = f"This needs {upload.id}, which your party has deleted. Upload it again."
                raise ApiError(410, "upload_deleted", message)

    def dataset_ids(self, request: object) -> list[str]:
        """Return the ids of the datasets that a request needs.

        Their order feeds a fingerprint's key, and so must not change.
        """
        match request:
            case schemas.ClaimRequest():
                return self.dataset_ids(self.get(schemas.Registration, request.registration))
            case schemas.RegistrationRequest(enrolment=str(enrolment)):
                return [self.get(schemas.Enrolment, enrolment).dataset, *request.own_datasets]
            case schemas.RegistrationRequest():
                return [*filter(None, [request.probes]), *request.own_datasets]
            case schemas.EnrolmentRequest() | schemas.ComparisonRequest():
                return [request.dataset]
            case schemas.InferenceRequest():
                return [request.members, request.held_out]
        raise TypeError(f"Not a request: {request!r}")

    def require_datasets(self, request: object) -> list[schemas.Dataset]:
        """Return the datasets that a request needs, or refuse it if one is unknown or deleted."""
        datasets = [self.get(schemas.Dataset, each) for each in self.dataset_ids(request)]
        for dataset in datasets:
            if dataset.deleted_at:
                message = f"This needs the images of {dataset.id}, which your party has deleted."
                raise ApiError(410, "dataset_deleted", message)
        return datasets

    def distinct_suspects(self, claims: Iterable[schemas.Claim]) -> set[str]:
        """Return a name for each different suspect of the claims.

        A bundle or a file is named by its identity, and so counts once. An API may change, so each
        new set of queries to it counts, under the id of the claim that began that set.
        """
        identities = {upload.id: upload.identity for upload in self.all(schemas.UploadedEncoder)}
        identities |= {upload.id: upload.identity for upload in self.all(schemas.UploadedOutputs)}
        return {
            claim.first_claim_id
            if isinstance(claim.request.suspect, schemas.RemoteSuspect)
            else identities[claim.request.suspect]
            for claim in claims
        }

    def counted_suspects(self) -> set[str]:
        """Return the names of the suspects that count among the party's tries.

        A claim that failed before its suspect gave any answer could not have convicted, and showed
        the party nothing. Every other claim counts, and so does one that is still open.
        """
        answered = {history.job: history.answered for history in self.all(schemas.JobHistory)}
        return self.distinct_suspects(
            claim
            for claim in self.all(schemas.Claim)
            if claim.status != "failed" or answered.get(claim.id, claim.attempts > 0)
        )

    def count_tries(self) -> Counts:
        """Count the party's enrolments, registrations and suspects, which every verdict states."""
        return Counts(
            enrolments=self.count(schemas.Enrolment),
            registrations=self.count(schemas.Registration),
            suspects=len(self.counted_suspects()),
        )

    def restores(self) -> list[RestoreRecord]:
        """Return the arbitrator's restores from a backup, which concern every party."""
        return read_restores(self._connection)

    def _has_party_and_kind(self, kind: type[Entry]) -> sa.ColumnElement[bool]:
        return (self._entries.c.party == self.party) & (self._entries.c.kind == kind.kind)

    def _select(self, kind: type[AnyEntry], *where: sa.ColumnElement[bool]) -> list[AnyEntry]:
        query = sa.select(self._entries.c.body).where(self._has_party_and_kind(kind), *where)
        bodies = self._connection.scalars(query.order_by(self._entries.c.number))
        return [kind.model_validate_json(body) for body in bodies]


def _key_columns(key: str) -> dict[str, object]:
    """Return what is stored of a new key. By its time, a restore tells which of two is newer."""
    return {"key_hash": hash_key(key), "key_issued_at": time.time()}


class Registry:
    """The parties, their keys, and their entries: uploads, enrolments, registrations and jobs."""

    def __init__(self, state: Path, database: str | None = None) -> None:
        self._engine = open_registry(state, database)
        tables = sa.MetaData()
        tables.reflect(self._engine)
        self._parties, self._entries = tables.tables["parties"], tables.tables["entries"]
        self._arbitrator = tables.tables["arbitrator"]

    def create_party(self, name: str) -> str:
        """Create a party and return its key, of which only a hash is stored."""
        check_name(name)
        key = new_key()
        try:
            with self._engine.begin() as connection:
                connection.execute(self._parties.insert().values(name=name, **_key_columns(key)))
        except sa.exc.IntegrityError:
            raise EncoderGuardError(
                f"The party {name!r} exists. Use `arbitrator keys rotate` for a new key."
            ) from None
        return key

    def rotate_key(self, name: str) -> str:
        """Give a party a new key and return it. The old key stops working."""
        check_name(name)
        key = new_key()
        update = self._parties.update().where(self._parties.c.name == name)
        with self._engine.begin() as connection:
            if not connection.execute(update.values(**_key_columns(key))).rowcount:
                raise EncoderGuardError(f"There is no party {name!r}. Check the name and --state.")
        return key

    def authenticate(self, key: str) -> str | None:
        """Return the name of the party that has this key, or None."""
        query = sa.select(self._parties.c.name).where(self._parties.c.key_hash == hash_key(key))
        with self._engine.begin() as connection:
            name: str | None = connection.scalar(query)
        return name

    def ping(self) -> None:
        """Raise a 503 unless the database answers."""
        try:
            self.authenticate("")
        except sa.exc.OperationalError as error:
            raise ApiError(503, "registry_unavailable", "The registry is unavailable.") from error

    def public_key_sha256(self) -> str | None:
        """Return the hash of the public key of the arbitrator that owns these records, if any."""
        with self._engine.begin() as connection:
            known: str | None = connection.scalar(sa.select(self._arbitrator.c.public_key_sha256))
        return known

    def bind_to_public_key(self, sha256: str) -> None:
        """Record which arbitrator owns these records. Only the first call has any effect."""
        if not self.public_key_sha256():
            insert = self._arbitrator.insert().values(only_row=1, public_key_sha256=sha256)
            with suppress(sa.exc.IntegrityError), self._engine.begin() as connection:
                connection.execute(insert)

    @contextmanager
    def records(self, party: str) -> Iterator[PartyRecords]:
        """Open a transaction, during which nobody else reads or changes this party's entries."""
        lock = self._parties.select().where(self._parties.c.name == party).with_for_update()
        with self._engine.begin() as connection:
            connection.execute(lock)
            yield PartyRecords(connection, self._entries, party)

    def add(self, party: str, entry: AnyEntry) -> AnyEntry:
        """Store a party's new entry in a transaction of its own, and return it."""
        with self.records(party) as records:
            return records.add(entry)

    def get(self, party: str, kind: type[AnyEntry], entry_id: str) -> AnyEntry:
        """Return a party's entry in a transaction of its own, or raise a 404."""
        with self.records(party) as records:
            return records.get(kind, entry_id)

    def entries_of_all_parties(self, kind: type[AnyEntry]) -> list[tuple[str, AnyEntry]]:
        """Return every entry of one kind with the name of its party, oldest first."""
        query = self._entries.select().where(self._entries.c.kind == kind.kind)
        with self._engine.begin() as connection:
            rows = connection.execute(query.order_by(self._entries.c.number)).all()
        return [(row.party, kind.model_validate_json(row.body)) for row in rows]
