"""One arbitrator for this folder, with the two APIs that it may query."""

import pytest

from arbitrator.secret import Secret
from encoderguard import load_encoder
from service.ledger import open_ledger
from tests.harness.arbitration import QUICK, Party, competitor_serving
from tests.harness.processes import server
from tests.harness.service import service_in_thread

LIMITS = {"enrolments": 3, "registrations": 3, "suspects": 4, "parameters": 2_000_000}
LIMITS |= {"upload-bytes": 5_000_000, "unpacked-bytes": 20_000_000, "party-bytes": 16_000_000}


@pytest.fixture(scope="package")
def running_competitor(bundle):
    with competitor_serving(load_encoder(bundle)) as competitor:
        yield competitor


@pytest.fixture
def competitor(running_competitor):
    running_competitor.reset()
    return running_competitor


@pytest.fixture(scope="package")
def service(bundle, tmp_path_factory):
    ledger = open_ledger(tmp_path_factory.mktemp("service"))
    with service_in_thread(load_encoder(bundle), ledger, batch_size=32) as running:
        yield running


@pytest.fixture(scope="package")
def arbitrator(tmp_path_factory, running_competitor, service):
    """A running arbitrator. Its log lies in its state folder, so that one search covers both."""
    state = tmp_path_factory.mktemp("state")
    Secret(key="00" * 32).install(state)
    options = [word for name, value in LIMITS.items() for word in (f"--max-{name}", value)]
    for host in (running_competitor.host, service.url.removeprefix("http://")):
        options += ["--suspect-host", host]
    with (
        (state / "log").open("w") as log,
        server("arbitrator", "serve", "--state", state, *options, stderr=log) as process,
    ):
        process.state = state
        yield process


@pytest.fixture
def party(arbitrator, request):
    return Party.new(arbitrator, request.node.name[-100:].strip())


@pytest.fixture
def registration(party, bundle):
    return party.register_quickly(bundle)


@pytest.fixture
def api(competitor):
    """The competitor, as the suspect of a claim."""
    return {"url": competitor.url, "format": "infinity"}


@pytest.fixture
def registered(cli, party, bundle):
    cli.json("enrol", "sample[:80]", "--out", "enrolment", *QUICK, *party.options)
    command = ["register", bundle, "--enrolment", "enrolment", "--out", "registration.json"]
    return cli.json(*command, *party.options)
