"""Miniature audits of a classifier, through the command."""

from pathlib import Path

import pytest

from encoderguard.defences.emma.transition import Transition
from workbench.audit.records import ClassifierAudit

DATA = ["--queries", "sample[2000:2200]", "--train", "sample[3000:3300]", "--test", "sample[-200:]"]


@pytest.mark.slow
def test_an_audit_reports_every_defence_and_strength(cli, classifier_folder):
    Path(name := "<b>$classifier$").symlink_to(classifier_folder)
    command = ["audit", name, *DATA, "--effort", 0.02, "--budgets", 100, "--out", "audit"]
    command += ["--defence", "emma-no-ties", "--defence", "top-label"]
    command += ["--max-drop", 8, "--drops", 1]
    assert cli.json(*command, "--estimate")["seconds"] > 0
    text, audit = cli.text(*command), ClassifierAudit.read(Path("audit/audit.json"))
    assert text.endswith(f"{audit.recommendation.command}\n")
    assert [(t.defence, t.max_drop, [each.thief for each in t.thefts]) for t in audit.trials] == [
        ("none", 8, ["knockoff"]),
        ("emma-no-ties", 1, ["knockoff"]),
        ("emma-no-ties", 8, ["knockoff", "top-label", "invert"]),
        ("top-label", 8, ["knockoff"]),
    ]
    none, mild, strong, top = (trial.customers[0] for trial in audit.trials)
    assert none.accuracy > 60
    assert none.drop == 0
    assert top.drop == 0
    assert none.l1 < 1e-4 < mild.l1 < strong.l1
    assert all(theft.queries == 100 for trial in audit.trials for theft in trial.thefts)
    page = Path("audit/report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;$classifier$" in page
    assert "://" not in page
    assert page.count("data:image/svg+xml") == 3
    assert cli.json(*command, "--force") == audit.model_dump(mode="json")

    more = ["--defence", "reverse-sigmoid+random-noise", "--attack", "maze", "--drops", ""]
    stack = cli.json(*command[:-8], "--max-drop", 8, *more, "--force")["trials"][1]
    assert [each.partition(":")[0] for each in stack["settings"][0]["defences"]] == [
        "reverse-sigmoid",
        "random-noise",
    ]
    assert stack["thefts"][0]["thief"] == "maze"

    unlearnt = [*command[:-8], "--max-drop", 8, "--defence", "ties-alone", "--force"]
    tied = cli.json(*unlearnt)["trials"][1]
    matrix = Transition.load(Path(tied["settings"][0]["emma"])).matrix
    assert tied["customers"][0]["l1"] > 0.5
    assert matrix == pytest.approx(matrix.T)
    patient = cli.json(*unlearnt, "--thief-effort", 0.3)["trials"]
    assert patient[1]["settings"] == tied["settings"]
    assert patient[0]["thefts"][0]["accuracy"] > audit.trials[0].thefts[0].accuracy + 5


def test_an_audit_refuses_options_for_the_other_kind_of_model(cli, classifier_folder, bundle):
    for arguments, cause in [
        ([classifier_folder, "--attack", "mse"], "copies an encoder"),
        ([classifier_folder, "--defence", "noise"], "no defence of a classifier"),
        ([classifier_folder, "--defence", "top-label+emma"], "must come first"),
        ([classifier_folder, "--drops", "1,nan"], "--drops takes"),
        ([bundle, "--attack", "maze"], "copies a classifier"),
        ([bundle, "--defence", "random-noise:0.1"], "defends a classifier"),
        ([bundle, "--drops", "1"], "is for a classifier"),
    ]:
        assert cause in cli.refusal("audit", *arguments, *DATA, "--budgets", 50, "--out", "audit")
    assert not Path("audit").exists()
