"""The findings and the recommendation, on figures that are made up for them."""

import shlex

import pytest

from encoderguard.defences.utility import Utility
from workbench.audit.plan import Plan
from workbench.audit.recommendation import recommend, summarise
from workbench.audit.records import EncoderCustomers, EncoderTheft, EncoderTrial, Setting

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
    return EncoderTrial(
        defence=defence,
        settings=[Setting(defences=[] if defence == "none" else [f"{defence}:my file"])],
        customers=[
            EncoderCustomers(broad=broad, narrow_probe=narrow, narrow_classes=[], narrow_queries=9)
        ],
        thefts=[
            EncoderTheft(thief=thief, budget=100, seed=0, probe=value, **copy)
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
    rows = [summarise(each, trials[0], PLAN) for each in trials]
    return [row.finding for row in rows[1:]], recommend(rows, trials, "my encoder")


def test_what_holds_is_recommended_over_what_protects_more_on_paper():
    findings, advised = recommendation(*TRIALS.values())
    assert findings == list(TRIALS)
    assert advised.defence == "sound"
    words = shlex.split(advised.command)
    assert words[3] == "my encoder"
    assert words[-2:] == ["--defence", "sound:my file"]


@pytest.mark.parametrize("finding", ["broken", "no effect", "too costly", "narrow only"])
def test_a_defence_that_does_not_hold_is_never_recommended_to_change_answers(finding):
    advised = recommendation(TRIALS[finding])[1]
    warning = ["--defence", "coverage-warning:my file"] if finding == "narrow only" else []
    assert advised.defence == "none"
    assert shlex.split(advised.command)[4:] == ["--registration", "registration.json", *warning]


def test_coverage_that_several_accounts_broke_is_not_even_a_warning():
    findings, advised = recommendation(trial("coverage", probe=20, knn=20, plain=40, adaptive=60))
    assert findings == ["broken"]
    assert "coverage" not in advised.command
