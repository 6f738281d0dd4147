"""Miniature audits of an encoder, through the command."""

from pathlib import Path

import pytest

from encoderguard import EmbeddingsClient, load_images
from service.ledger import open_ledger
from tests.harness.processes import server
from workbench.audit.measurements.encoder import EncoderMeasurements
from workbench.audit.records import EncoderAudit

DATA = ["--queries", "sample[:300]", "--train", "sample[1000:1400]", "--test", "sample[-200:]"]
SMALL = [*DATA, "--effort", 0.05, "--budgets", "120, 40"]


@pytest.mark.slow
def test_an_audit_resumes_and_reports_every_defence(cli, bundle, plugins, monkeypatch):
    Path(name := "<b>$encoder$").symlink_to(bundle)
    command = ["audit", name, *SMALL, "--attack", "research:l1", "--out", "audit"]
    for defence in ("emma+noise", "coverage", "research:negate"):
        command += ["--defence", defence]
    planned = cli.json(*command, "--estimate")
    assert planned["remaining"] == planned["steps"]
    assert planned["seconds"] > 0
    assert not Path("audit/steps").exists()

    thefts, theft = [], EncoderMeasurements.theft

    def interrupted_once(*arguments):
        thefts.append(arguments)
        if len(thefts) == 4:
            raise KeyboardInterrupt
        return theft(*arguments)

    monkeypatch.setattr(EncoderMeasurements, "theft", interrupted_once)
    assert cli.run(*command).status == 130
    assert 0 < cli.json(*command, "--estimate")["remaining"] < planned["steps"]
    finished = cli.run(*command)
    assert " min left. Seed 0: coverage, thief: uses 4 accounts" in finished.err
    audit = EncoderAudit.read(Path("audit/audit.json"))
    assert len(thefts) == 1 + sum(len(trial.thefts) for trial in audit.trials)
    assert finished.out.endswith(f"{audit.recommendation.command}\n")

    none, _, coverage, negated = audit.summary
    assert [len(trial.thefts) for trial in audit.trials] == [3, 7, 5, 9]
    assert all(each.queries == each.budget for trial in audit.trials for each in trial.thefts)
    assert none.probe.value > 50
    assert 0.85 < none.recall < 1
    assert abs(negated.probe.drop) < 1
    assert coverage.probe.drop > 20
    assert [floor.budget for floor in audit.floors] == [40, 120]
    page = Path("audit/report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;$encoder$" in page
    assert "://" not in page
    assert page.count("data:image/svg+xml") == 3

    assert "--force" in cli.refusal(*command)
    assert cli.json(*command, "--force") == audit.model_dump(mode="json")
    assert cli.json(*command, "--defence", "round:1", "--estimate")["remaining"] == 6
    with Path("research.py").open("a") as module:
        module.write("# Edited.\n")
    assert cli.json(*command, "--estimate")["remaining"] > 7

    options = audit.trials[1].settings[0].options
    key = open_ledger(Path("state")).create("a")
    with server("serve", "--encoder", name, "--engine", "torch", *options) as service:
        assert EmbeddingsClient(service.url, key).embed(load_images("sample[:1]")[0][None]).any()


@pytest.mark.slow
def test_mistakes_are_refused_before_any_work(cli, bundle):
    for extra, cause in [
        (["--defence", "blur"], "Unknown defence 'blur'"),
        (["--defence", "noise:much"], "noise:SHARE takes"),
        (["--defence", "noise+emma"], "must come first"),
        (["--defence", "coverage+coverage-warning"], "one coverage"),
        (["--defence", "emma:missing"], "should be an EMMA adapter"),
        (["--attack", "guess"], "Unknown attack"),
        (["--arch", "resnet-18"], "Did you mean"),
        (["--budgets", "1,000"], "--budgets takes"),
        (["--budgets", "500"], "has 300 distinct images"),
        (["--train", "sample[:30]"], "at least 50"),
    ]:
        assert cause in cli.refusal("audit", bundle, *SMALL, "--out", "audit", *extra)
    assert not Path("audit").exists()
