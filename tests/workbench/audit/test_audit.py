"""A miniature audit, and the advice on figures that are made up for it."""

import shlex
from pathlib import Path

import pytest

from encoderguard import EmbeddingsClient, load_images
from encoderguard.defences.utility import Utility
from service.ledger import open_ledger
from tests.harness.processes import server
from workbench.audit import advice
from workbench.audit.bench import Bench
from workbench.audit.plan import Plan, adaptive_thieves, parts_of
from workbench.audit.records import Audit, Customers, Setting, Theft, Trial

DATA = ["--queries", "sample[:300]", "--train", "sample[1000:1400]", "--test", "sample[-200:]"]
SMALL = [*DATA, "--effort", 0.05, "--budgets", "120, 40"]


def test_an_audit_resumes_and_reports_every_defence(cli, bundle, plugins, monkeypatch):
    Path(name := "<b>$encoder$").symlink_to(bundle)
    command = ["audit", name, *SMALL, "--attack", "research:l1", "--out", "audit"]
    for defence in ("emma+noise", "coverage", "research:negate"):
        command += ["--defence", defence]
    planned = cli.json(*command, "--estimate")
    assert planned["remaining"] == planned["steps"]
    assert planned["seconds"] > 0
    assert not Path("audit/steps").exists()

    thefts, theft = [], Bench.theft

    def interrupted_once(*arguments):
        thefts.append(arguments)
        if len(thefts) == 4:
            raise KeyboardInterrupt
        return theft(*arguments)

    monkeypatch.setattr(Bench, "theft", interrupted_once)
    assert cli.run(*command).status == 130
    assert 0 < cli.json(*command, "--estimate")["remaining"] < planned["steps"]
    finished = cli.run(*command)
    assert " min left. Seed 0: coverage, thief: uses 4 accounts" in finished.err
    audit = Audit.read(Path("audit/audit.json"))
    assert len(thefts) == 1 + sum(len(trial.thefts) for trial in audit.trials)
    assert finished.out.endswith(f"{audit.recommendation.command}\n")

    none, _, coverage, negated = audit.summary
    assert [len(trial.thefts) for trial in audit.trials] == [3, 7, 5, 9]
    assert all(each.queries == each.budget for trial in audit.trials for each in trial.thefts)
    assert (none.probe.value > 50, 0.85 < none.recall < 1) == (True, True)
    assert (abs(negated.probe.drop) < 1, coverage.probe.drop > 20) == (True, True)
    assert [floor.budget for floor in audit.floors] == [40, 120]
    page = Path("audit/report.html").read_text()
    assert ("<b>" in page, "&lt;b&gt;$encoder$" in page, "://" in page) == (False, True, False)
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


def test_a_stack_meets_the_thieves_of_each_part():
    assert parts_of("emma:a+b/c+noise:1e+0+top-k") == ["emma:a+b/c", "noise:1e+0", "top-k"]
    names = [thief.name.split()[0] for thief in adaptive_thieves("emma-neighbours+noise:1")]
    assert names == ["averages", "whitens", "whitens,", "drops"]


PLAN = Plan(
    attacks=["plain"],
    defences=[],
    budgets=[100],
    seeds=[0],
    architecture="tiny",
    effort=1,
    max_drop=3,
)


def trial(defence, *, probe=80, knn=80, narrow=95, plain=60, adaptive=62):
    broad = Utility(probe=probe, knn=knn, recall=0.9)
    copy = {"queries": 100, "distinct_images": 100, "log10_p": -9, "convicted": True}
    return Trial(
        defence=defence,
        settings=[Setting(defences=[] if defence == "none" else [f"{defence}:my file"])],
        customers=[
            Customers(broad=broad, narrow_probe=narrow, narrow_classes=[], narrow_queries=9)
        ],
        thefts=[
            Theft(thief=thief, budget=100, seed=0, probe=value, **copy)
            for thief, value in (("plain", plain), ("adaptive", adaptive))
        ],
    )


TRIALS = {
    "broken": trial("undone", plain=30, adaptive=52),
    "no effect": trial("idle", plain=59, adaptive=61),
    "too costly": trial("blunt", knn=40, plain=30, adaptive=30),
    "narrow only": trial("coverage", probe=20, knn=20, plain=40, adaptive=42),
    "holds": trial("sound", probe=78, knn=77, plain=54, adaptive=57),
}


def recommendation(*trials):
    trials = [trial("none"), *trials]
    rows = [advice.summarise(each, trials[0], PLAN) for each in trials]
    return [row.finding for row in rows[1:]], advice.recommend(rows, trials, "my encoder")


def test_what_holds_is_recommended_over_what_protects_more_on_paper():
    findings, advised = recommendation(*TRIALS.values())
    assert (findings, advised.defence) == (list(TRIALS), "sound")
    words = shlex.split(advised.command)
    assert (words[3], words[-2:]) == ("my encoder", ["--defence", "sound:my file"])


@pytest.mark.parametrize("finding", ["broken", "no effect", "too costly", "narrow only"])
def test_nothing_else_is_recommended_to_change_an_answer(finding):
    advised = recommendation(TRIALS[finding])[1]
    warning = ["--defence", "coverage-warning:my file"] * (finding == "narrow only")
    assert advised.defence == "none"
    assert shlex.split(advised.command)[4:] == ["--registration", "registration.json", *warning]


def test_coverage_that_several_accounts_broke_is_not_even_a_warning():
    findings, advised = recommendation(trial("coverage", probe=20, knn=20, plain=40, adaptive=60))
    assert (findings, "coverage" in advised.command) == (["broken"], False)
