"""The cap on a party's uploads, freeing room, and uploads that do not reach the disk whole."""

import asyncio
import gzip
import io
import sqlite3
import zipfile
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import psutil
import pytest
import sqlalchemy as sa

from arbitrator import app
from arbitrator.storage.full_disk import reporting_full_disk
from encoderguard import load_encoder
from encoderguard.errors import ApiError
from tests.arbitrator.conftest import LIMITS
from tests.harness.arbitration import Party
from tests.harness.processes import wait_until
from tests.harness.samples import encode

CAP, LARGE = LIMITS["party-bytes"], 4_500_000  # Three large uploads fit, and a fourth does not.


def dataset_of(size):
    """A zip of one image, which a hidden file brings to exactly `size` bytes."""

    def padded(padding):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr("a.png", encode(np.zeros((2, 2), np.uint8)))
            archive.writestr(".padding", bytes(padding))
        return file.getvalue()

    return padded(size - len(padded(0)))


def upload(party, content):
    return party.http.post("/v1/datasets", content=content)


def begin_upload(party, content, *, chunked=False):
    """Send all of a body but its end, and return the open connection."""
    connection = HTTPConnection(party.http.base_url.netloc.decode(), timeout=120)
    connection.putrequest("POST", "/v1/datasets")
    connection.putheader("Authorization", f"Bearer {party.key}")
    if chunked:
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders(b"%x\r\n%b\r\n" % (len(content), content))
    else:
        connection.putheader("Content-Length", len(content))
        connection.endheaders(content[:-1])
    return connection


def arriving(arbitrator):
    return list((arbitrator.state / "uploads").glob("*.incoming"))


@pytest.mark.parametrize("form", [bytes, lambda body: iter([body])], ids=["length", "chunked"])
def test_a_full_party_is_refused_until_it_frees_room(cli, party, arbitrator, form):
    body = dataset_of(LARGE)
    stored = [upload(party, form(body)).json()["id"] for _ in range(3)]
    refusal = upload(party, form(body))
    assert refusal.status_code == 403
    assert "--max-party-bytes" in refusal.json()["error"]["message"]
    assert not arriving(arbitrator)
    assert upload(Party.new(arbitrator, f"beside {stored[0]}"), body).status_code == 201

    listed = cli.json("uploads", "list", *party.options)
    files = [path for each in stored for path in (arbitrator.state / "uploads").glob(f"{each}*")]
    assert [each["id"] for each in listed["data"]] == stored
    assert listed["used_bytes"] == sum(path.stat().st_size for path in files)
    assert f"of {CAP:,} bytes are used" in cli.text("uploads", "list", *party.options)
    assert cli.json("uploads", "delete", stored[0], *party.options) == listed["data"][0]
    assert upload(party, form(body)).status_code == 201


def test_a_gzipped_upload_takes_the_room_of_its_unpacked_bytes(party):
    packed, header = gzip.compress(dataset_of(LARGE)), {"Content-Encoding": "gzip"}
    sent = [party.http.post("/v1/datasets", content=packed, headers=header) for _ in range(4)]
    assert [each.status_code for each in sent] == [201, 201, 201, 403]


def test_the_cap_is_exact_and_counts_a_datasets_hashes(party, arbitrator):
    for _ in range(3):
        upload(party, dataset_of(LARGE))
    room, before = (
        CAP - party.client.list_uploads().used_bytes,
        set(arbitrator.state.glob("uploads/*")),
    )
    assert upload(party, dataset_of(room - 63)).status_code == 403
    assert set(arbitrator.state.glob("uploads/*")) == before
    assert upload(party, dataset_of(room - 64)).status_code == 201


@pytest.mark.parametrize("chunked", [False, True])
def test_uploads_take_room_while_they_arrive_and_hanging_up_frees_it_quietly(
    party, arbitrator, chunked
):
    body, log = dataset_of(LARGE), arbitrator.state / "log"
    logged = log.read_text()
    connections = [begin_upload(party, body, chunked=chunked) for _ in range(3)]
    wait_until(lambda: sum(path.stat().st_size for path in arriving(arbitrator)) > 2.9 * LARGE)
    assert upload(party, body).status_code == 403
    for connection in connections:
        connection.close()
    wait_until(lambda: not arriving(arbitrator))
    wait_until(lambda: upload(party, body).status_code == 201)
    assert log.read_text() == logged


def test_a_sender_that_has_vanished_is_given_up(monkeypatch):
    async def silence():
        yield await asyncio.Future()

    monkeypatch.setattr(app, "_MAX_SILENCE_SECONDS", 0.01)
    with pytest.raises(ApiError, match="No more of the body came"):
        asyncio.run(app._next_chunk(silence()))


def test_a_deleted_suspect_still_counts_and_keeps_its_verdict(party, registration, other_bundle):
    suspect = party.client.upload_encoder(load_encoder(other_bundle))
    claim = party.finished(party.submit(registration.id, suspect))
    assert party.client.delete_upload(suspect).bytes > 0
    assert party.claim(claim["id"]) == claim
    assert party.counted_suspects() == 1
    for route, request in [
        ("claims", {"registration": registration.id, "suspect": suspect}),
        ("registrations", {"encoder": suspect, "probes": registration.probes}),
        ("comparisons", {"first": suspect, "second": suspect, "dataset": registration.probes}),
    ]:
        assert party.http.post(f"/v1/{route}", json=request).status_code == 410


def test_what_a_registration_or_a_job_needs_is_not_deleted(
    cli, party, registration, arbitrator, competitor, api
):
    def refusal(upload_id, who=party):
        return cli.refusal("uploads", "delete", upload_id, *who.options)

    assert "has no encoder" in refusal(
        registration.encoder, Party.new(arbitrator, "one who deletes")
    )
    assert "is not the id of an upload" in refusal(registration.id)
    for needed in (registration.encoder, registration.probes):
        assert f"delete-pool {registration.probes}" in refusal(needed)
    competitor.gate.clear()
    claim = party.submit(registration.id, api)
    deleting = "delete-pool", registration.probes, *party.options
    assert f"{claim} is using this dataset" in cli.refusal(*deleting)
    party.client.cancel(claim)
    cli.json(*deleting)
    party.client.delete_upload(registration.encoder)
    assert party.client.list_uploads().used_bytes == 0


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="No limit on another's files.")
def test_a_write_that_finds_no_room_is_explained_and_leaves_no_file(party, arbitrator):
    process, log = psutil.Process(arbitrator.pid), arbitrator.state / "log"
    limits, logged = process.rlimit(psutil.RLIMIT_FSIZE), log.read_text()
    before, body = set(arbitrator.state.glob("uploads/*")), dataset_of(4_900_000)
    process.rlimit(psutil.RLIMIT_FSIZE, (4_800_000, limits[1]))
    try:
        refusal = upload(party, body)
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert refusal.status_code == 507
    assert "disk is full" in refusal.json()["error"]["message"]
    assert set(arbitrator.state.glob("uploads/*")) == before
    assert len(log.read_text().removeprefix(logged).splitlines()) == 1
    assert upload(party, body).status_code == 201


def test_a_full_database_is_reported_as_a_full_disk():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA max_page_count = 1")
        engine = sa.create_engine("sqlite://", creator=lambda: database)
        with (
            pytest.raises(ApiError, match="disk is full"),
            reporting_full_disk(),
            engine.begin() as connection,
        ):
            connection.exec_driver_sql("CREATE TABLE entries (body)")
