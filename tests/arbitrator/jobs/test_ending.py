"""No job holds up the others for good: an API is waited for aside, and any job can be ended."""

import pytest

from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.limits import Limits
from encoderguard import load_images
from tests.harness.arbitration import TRICKLING_BODY, TRICKLING_HEADER, Party, files_holding
from tests.harness.processes import wait_until

KEY = "sk-of-a-cancelled-claim"
RATE_LIMITED = 429, {"Retry-After": 120}, b"Later"
ENDLESS = InferenceSettings(views=64, references=8, reference_epochs=200)


def endless_inference(party, registration):
    members, held_out = (
        party.client.upload_images(load_images(name)) for name in ("sample[:400]", "sample[-400:]")
    )
    request = {"suspect": registration.encoder, "members": members, "held_out": held_out}
    return request | {"settings": ENDLESS.model_dump()}


def use_up_time(party, job_id):
    with party.records() as records:
        records.add_to_history(job_id, seconds=Limits.job_seconds)


@pytest.mark.parametrize("fault", [RATE_LIMITED, TRICKLING_BODY], ids=["429", "trickle"])
def test_another_party_gets_its_verdict_while_many_claims_wait_on_an_api(
    party, registration, arbitrator, competitor, api, bundle, fault
):
    competitor.fault = lambda number: fault if number == 1 else None
    waiting = [party.submit(registration.id, api | {"model": name}) for name in "abcd"]
    wait_until(lambda: competitor.requests)
    other = Party.new(arbitrator, f"beside {waiting[0]}")
    claim = other.submit(other.register_quickly(bundle).id, api)
    assert other.finished(claim)["status"] == "done"
    assert sorted(party.claim(each)["status"] for each in waiting) == [*["queued"] * 3, "running"]
    for each in sorted(waiting, key=lambda each: party.claim(each)["status"]):
        party.client.cancel(each)


@pytest.mark.parametrize(
    ("fault", "counted"),
    [(RATE_LIMITED, 0), (TRICKLING_HEADER, 0), (TRICKLING_BODY, 1)],
    ids=["429", "header", "body"],
)
def test_a_cancelled_claim_frees_its_place_and_counts_if_an_answer_had_begun(
    cli, party, registration, arbitrator, competitor, api, fault, counted
):
    competitor.fault = lambda number: fault if number == 1 else None
    claim = party.submit(registration.id, api, suspect_key=KEY)
    wait_until(lambda: competitor.requests and party.history(claim).answered == counted)
    cancelled = cli.json("cancel", claim, *party.options)
    assert cancelled["status"] == "failed"
    assert cancelled["error"] == "The job was cancelled."
    assert not files_holding(KEY, arbitrator.state)
    verdict = party.finished(party.submit(registration.id, api))["result"]
    assert verdict["counts"]["suspects"] == 1 + counted
    assert party.claim(claim) == cancelled


def test_a_claim_that_is_out_of_time_keeps_its_answers_for_the_next(
    party, registration, competitor, api
):
    competitor.fault = lambda number: TRICKLING_HEADER if number == 3 else None
    claim = party.submit(registration.id, api)
    wait_until(lambda: len(competitor.requests) == 3)
    use_up_time(party, claim)
    assert "--job-seconds" in party.finished(claim)["error"]
    wait_until(lambda: competitor.hang_ups)
    assert party.counted_suspects() == 1
    assert party.finished(party.submit(registration.id, api))["attempts"] == 1
    assert len(competitor.images) == 40


@pytest.mark.slow
def test_a_worker_computes_one_job_at_a_time_until_it_is_cancelled(
    party, registration, competitor, api
):
    inference = endless_inference(party, registration)
    endless = party.http.post("/v1/inferences", json=inference).json()["id"]
    wait_until(lambda: party.history(endless))
    encoder = registration.encoder
    request = {"first": encoder, "second": encoder, "dataset": registration.probes}
    never_run = party.http.post("/v1/comparisons", json=request).json()["id"]
    claim = party.submit(registration.id, api)
    wait_until(lambda: len(competitor.images) == 40 and party.claim(claim)["status"] == "queued")

    assert party.client.cancel(never_run).attempts == 0
    assert party.client.cancel(endless).attempts == 1
    assert party.finished(claim)["status"] == "done"
    assert party.history(never_run) is None  # So its time in the queue was not counted either.


@pytest.mark.slow
def test_a_party_does_not_wait_for_all_the_earlier_jobs_of_another(
    party, registration, arbitrator, bundle
):
    inference = endless_inference(party, registration)
    flood = [party.http.post("/v1/inferences", json=inference).json()["id"] for _ in range(30)]
    other = Party.new(arbitrator, "behind a flood")
    theirs = other.register_quickly(bundle)
    claim = other.submit(theirs.id, theirs.encoder)

    def is_done_once_running_jobs_end():
        for job in filter(party.history, flood):
            party.client.cancel(job)
        return other.claim(claim)["status"] == "done"

    wait_until(is_done_once_running_jobs_end, seconds=600)
    attempts = [party.client.cancel(job).attempts for job in flood]
    assert 0 in attempts  # Each turn is a toss of a coin, so this fails once in 2**28 runs.


@pytest.mark.slow
def test_the_training_of_an_enrolments_references_has_the_deadline_too(party, registration):
    enrolment = party.client.enrol(load_images("sample[:800]"), ENDLESS)
    wait_until(lambda: party.history(enrolment.id))
    claim = party.submit(registration.id, registration.encoder)
    use_up_time(party, enrolment.id)
    assert party.finished(claim)["status"] == "done"


def test_only_a_partys_own_unfinished_job_can_be_cancelled(cli, party, registration, arbitrator):
    claim = party.submit(registration.id, registration.encoder)
    stranger = Party.new(arbitrator, "one who cancels")
    assert "has no claim" in cli.refusal("cancel", claim, *stranger.options)
    done = party.finished(claim)
    assert "has its result already" in cli.refusal("cancel", claim, *party.options)
    assert party.claim(claim) == done
    assert "is not the id of a job" in cli.refusal("cancel", registration.id, *party.options)
