"""Every command, flag, route, JSON field and public signature of the release still exists.

The lists in fixtures/interface-1 were written by the release itself.
"""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

import encoderguard
from arbitrator.verdicts.verdict import Verdict
from encoderguard.api.schemas import ErrorBody, ModelCard, Usage
from encoderguard.classifiers.head import Head
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.evaluation import Accuracy
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.similarity.scores import Similarity
from service.stages.stage import Batch
from tests.harness import interface
from tests.harness.arbitration import FIXTURES, QUICK, competitor_serving
from tests.harness.processes import reporting, server
from workbench.audit.records import ClassifierAudit, EncoderAudit
from workbench.cli import commands
from workbench.demo.summary import Summary
from workbench.reproduce.records import Reproduction

# Not in `__all__`, but handed to users' programs by what is.
HANDED_OUT = {
    "evaluate()": Accuracy,
    "compare()": Similarity,
    "Classifier.head": Head,
    "Encoder.spec": EncoderSpec,
    "Encoder.spec.preprocessing": Preprocessing,
    "EmbeddingsClient.model()": ModelCard,
    "EmbeddingsClient.usage()": Usage,
    "a defence's batch": Batch,
}
# What the long commands print with --json, and the body of every error.
PRINTED_RECORDS = {
    "claim": Verdict,
    "demo": Summary,
    "audit of an encoder": EncoderAudit,
    "audit of a classifier": ClassifierAudit,
    "reproduce": Reproduction,
    "error": ErrorBody,
}
# Defaults that were raised on purpose, each with the line that must stand in its place.
RAISED = {
    line: line.replace("1000", "100000")
    for line in (
        "encoderguard register --slots: default 1000",
        "arbitrator POST /v1/registrations request .fingerprint.slots: default 1000",
    )
}
# What is no longer required, since a server in another format may need no key.
RELAXED = {
    "encoderguard steal: requires ['--budget', '--key', '--out', '--url']": (
        "encoderguard steal: requires ['--budget', '--out', '--url']"
    )
}


def assert_keeps(name, lines):
    frozen = (FIXTURES / "interface-1" / f"{name}.txt").read_text().splitlines()
    released = [(RAISED | RELAXED).get(line, line) for line in frozen]
    assert sorted(set(released) - set(lines)) == []


def test_commands_and_flags():
    assert_keeps("commands", interface.command_lines(commands))


def test_python_signatures():
    public = {name: getattr(encoderguard, name) for name in encoderguard.__all__} | HANDED_OUT
    lines = (line for name, each in public.items() for line in interface.python_lines(each, name))
    assert_keeps("python", lines)


def test_fields_of_printed_records():
    schemas = {
        name: record.model_json_schema(mode="serialization")
        for name, record in PRINTED_RECORDS.items()
    }
    lines = [
        line for name, each in schemas.items() for line in interface.schema_lines(each, each, name)
    ]
    assert_keeps("records", lines)


@pytest.mark.parametrize("package", ["workbench", "attacker_client"])
def test_packages_run_as_programs(package):
    command = [sys.executable, "-P", "-m", package, "--help"]
    assert "Usage:" in subprocess.check_output(command, text=True)


class Recorder:
    """Runs commands, and lists the JSON fields that they print."""

    def __init__(self, cli):
        self._cli, self.lines = cli, []

    def note(self, subject, fields):
        self.lines += interface.field_lines(fields, f"{subject} ")
        return fields

    def __call__(self, command, *arguments):
        """`command` is the words that name the command, and any flag that changes its fields."""
        return self.note(command, self._cli.json(*command.split(), *arguments))


def run_commands_without_servers(run, bundle):
    few = "sample[:200]"
    run("train", few, "--epochs", 0, "--out", "untrained")
    run("embed", bundle, "sample[:8]", "--out", "embeddings.npy")
    checking = ["--check", "sample[:8]", "--expect", "embeddings.npy"]
    run("import", bundle, "--out", "imported", *checking)
    run("classifier", bundle, few, "--out", "classifier")
    run("evaluate", "classifier", "--train", few, "--test", "sample[-50:]")
    run("emma", bundle, few, "--out", "adapter", "--effort", 0.01, "--max-drop", 50)
    run("emma --ties 2", "classifier", "sample[200:600]", "--out", "matrix", "--effort", 0.01)
    run("coverage", bundle, few, "--out", "coverage.json")
    run("launder", bundle, "--shuffle", "--out", "laundered")
    run("compare", bundle, "untrained", "--data", few)
    run("infer", bundle, "--members", "sample[:40]", "--held-out", "sample[40:80]", *QUICK)
    images = ["--queries", few, "--train", "sample[200:400]", "--test", "sample[-50:]"]
    run("audit --estimate", bundle, *images, "--budgets", 40, "--out", "audit")
    run("reproduce --list")


def run_account_commands(run):
    run("keys create", "other", "--budget", 1)
    for command, *arguments in (
        ["top-up", 1],
        ["rate-limit", 1],
        ["exempt"],
        ["route", "any"],
        ["reset-coverage"],
        ["rotate"],
        ["revoke"],
    ):
        run(f"keys {command}", "other", *arguments)
    run("keys list")


@pytest.mark.slow
def test_routes_metrics_and_printed_fields(cli, bundle):
    run, state = Recorder(cli), ["--state", "arbitrator"]
    run("arbitrator keys create", "owner", *state)
    owner_key = run("arbitrator keys rotate", "owner", *state)["key"]
    run_commands_without_servers(run, bundle)
    with ExitStack() as stack:
        rival = stack.enter_context(competitor_serving(encoderguard.load_encoder(bundle)))
        arbitrator = stack.enter_context(
            server("arbitrator", "serve", *state, "--suspect-host", rival.host)
        )
        owner = ["--url", arbitrator.url, "--key", owner_key]
        run("enrol", "sample[:200]", "--out", "enrolment", *QUICK, *owner)
        run("register", bundle, "--enrolment", "enrolment", "--out", "registration.json", *owner)

        key = run("keys create", "thief")["key"]
        run_account_commands(run)
        offer = ["--classifier", "classifier", "--registration", "registration.json"]
        offer += ["--defence", "coverage-warning:coverage.json", "--engine", "torch"]
        service = stack.enter_context(server("serve", *offer))
        theft = ["--queries", "sample[:600]", "--budget", 600, "--epochs", 20, "--batch-size", 32]
        run("steal", "--url", service.url, "--key", key, *theft, "--attack", "mse", "--out", "copy")

        verdict = cli.json("claim", "registration.json", "copy", "--out", "case", *owner)
        run.note("claim", {"traced": verdict["traced"]})
        run("claim --dry-run", "registration.json", rival.url, *owner)
        Path("key.pem").write_bytes(httpx.get(f"{arbitrator.url}/v1/public-key").content)
        run("verify", "case", "--public-key", "key.pem")
        run("delete-pool", "enrolment", *owner)
        worker = stack.enter_context(reporting("arbitrator", "worker", *state))
        run("arbitrator workers", *state)
        run("arbitrator hand-over", worker.report["worker"], "--force", *state)

        run.note("arbitrator worker", worker.report)
        run.note("arbitrator serve", arbitrator.report)
        run.note("serve", service.report)
        routes = [
            line
            for name, url in (("service", service.url), ("arbitrator", arbitrator.url))
            for line in interface.route_lines(httpx.get(f"{url}/openapi.json").json(), name)
        ]
        exposition = httpx.get(f"{service.url}/metrics").text
    assert_keeps("routes", routes)
    assert_keeps("metrics", re.findall(r"^# TYPE (encoderguard_.+)", exposition, re.MULTILINE))
    assert_keeps("printed-fields", run.lines)
