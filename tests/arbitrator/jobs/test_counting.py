"""Which failed claims count among a party's suspects: those that got any answer."""

import json

import numpy as np
import pytest
from onnx import helper

from arbitrator import schemas
from arbitrator.context import Context
from arbitrator.jobs.earlier_claims import add_missing_histories
from arbitrator.limits import Limits
from arbitrator.storage.registry import new_id
from arbitrator.suspects.remote.answer_store import AnswerStore
from tests.harness.samples import LINEAR_WEIGHTS, onnx_bundle

URL = "http://a.example/v1/embeddings"  # It is only stored, and never queried.
NOT_FOUND = 404, {}, b"No such route"
NOT_NUMBERS = 200, {}, json.dumps({"data": [{"embedding": [float("nan")]}] * 32}).encode()


def test_claims_that_got_no_answer_use_up_nothing(party, registration, competitor, api):
    competitor.fault = lambda _: NOT_FOUND
    for name in "abcde":  # This arbitrator allows four suspects.
        claim = party.finished(party.submit(registration.id, api | {"model": name}))
        assert claim["status"] == "failed"
    competitor.reset()
    assert party.finished(party.submit(registration.id, api))["result"]["counts"]["suspects"] == 1


@pytest.mark.parametrize(
    "faults", [{1: NOT_NUMBERS}, {3: NOT_FOUND}], ids=["unusable", "refused after an answer"]
)
def test_a_claim_that_failed_after_any_answer_counts(party, registration, competitor, api, faults):
    competitor.fault = faults.get
    assert party.finished(party.submit(registration.id, api))["status"] == "failed"
    verdict = party.finished(party.submit(registration.id, registration.encoder))["result"]
    assert verdict["counts"]["suspects"] == 2


@pytest.mark.slow
def test_a_bundle_that_fails_on_the_committed_images_counts(party, registration, tmp_path):
    """The bundle passes the check of its upload, and fails on any batch of more than 20."""
    nodes = [
        helper.make_node("Shape", ["x"], ["batch"], end=1),
        helper.make_node("Gather", ["zeros", "batch"], ["zero"]),
        helper.make_node("Flatten", ["x"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["z"]),
        helper.make_node("Add", ["z", "zero"], ["y"]),
    ]
    weights = {"w": LINEAR_WEIGHTS, "zeros": np.zeros(21, np.float32)}
    suspect = party.upload("/v1/encoders", onnx_bundle(tmp_path / "b", nodes, weights)).json()
    assert party.finished(party.submit(registration.id, suspect["id"]))["status"] == "failed"
    assert party.counted_suspects() == 1


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    return Context(tmp_path_factory.mktemp("state"), None, Limits(), "cpu")


@pytest.mark.parametrize(
    ("error", "has_stored_answer", "counted"),
    [
        (f"{URL} answered 404: Not Found", False, 0),
        (f"{URL} answered with a redirect, which is never followed.", False, 0),
        ("http://a.example answered 401: The key is wrong or revoked.", False, 0),
        ("Cannot reach http://a.example: Connection refused.", False, 0),
        ("The job was interrupted too often. Submit it again.", False, 0),
        ("The job was interrupted too often. Submit it again.", True, 1),
        (f"{URL} answered 404: Not Found", True, 1),
        (f"{URL} does not answer in the format jina: 'x answered 404: '", False, 1),
        (f"An answer of {URL} is too large or too slow.", False, 1),
        ("The arbitrator failed. Its log has the cause.", False, 1),
    ],
)
def test_a_failed_claim_that_the_release_stored_counts_if_it_may_have_had_an_answer(
    context, error, has_stored_answer, counted
):
    party = new_id(schemas.Claim)
    context.registry.create_party(party)
    request = schemas.ClaimRequest(registration=new_id(schemas.Registration), suspect={"url": URL})
    claim = schemas.Claim(
        id=new_id(schemas.Claim), request=request, status="failed", attempts=1, error=error
    )
    context.registry.add(party, claim)
    if has_stored_answer:
        AnswerStore(context.answers_folder(claim.id) / "0").add(np.ones((1, 4), np.float32))
    add_missing_histories(context)
    with context.registry.records(party) as records:
        assert records.count_tries().suspects == counted
