"""`reproduce` from end to end, in miniature."""

import math
from functools import partial
from pathlib import Path

import pytest

from arbitrator.verdicts.verdict import Verdict
from attacker_client.steal import steal
from tests.workbench.test_child_processes import say_and_be_ready
from workbench.reproduce.records import Reproduction
from workbench.reproduce.runner import RunSettings

DATA = ["--data", "cifar10=sample[:600]", "--data", "cifar10-test=sample[-200:]"]
SMALL = ["--fraction", 0.01, "--out", "out"]


def rows_of(name):
    results = Reproduction.read(Path(f"out/{name}.json"))
    return {row.name: row.entries for row in results.tables[0].rows}


def test_the_list_has_the_papers_tables(cli):
    names = [each["name"] for each in cli.json("reproduce", "--list")["experiments"]]
    assert names[:13] == [*(f"di-{table}" for table in range(6, 17)), "emma-4", "emma-5"]
    assert [line.split()[0] for line in cli.text("reproduce", "--list").splitlines()] == names


def test_mistakes_are_refused_before_any_work(cli):
    for arguments, cause in [
        ([], "Name an experiment"),
        (["di-5"], "no experiment 'di-5'"),
        (["di-8"], "CIFAR-10 is not at hand (--data cifar10=DATA)"),
        (["di-8", "--data", "sample"], "takes NAME=DATA"),
        (["di-8", "--data", "mnist=sample"], "The names are cifar10"),
        (["di-8", "--data", "cifar10=nowhere"], "No file or folder matches nowhere"),
        (["di-8", "--data", "cifar10=sample[:100]"], "has 100 images, which is too few"),
        (["di-8", "--data", "svhn-test=sample"], "needs --data svhn=DATA"),
        (["di-8", *DATA, "--data", "cifar10=sample"], "twice"),
        (["di-8", *DATA, "--fraction", "nan"], "--fraction must be"),
        (["di-8", *DATA, "--device", "abacus"], "abacus"),
    ]:
        assert cause in cli.refusal("reproduce", "--out", "out", *arguments)
    assert not Path("out").exists()


def start_saying(text, children, name, *_):
    return children.start_server(name, partial(say_and_be_ready, text))


def test_two_jobs_with_a_server_of_one_name_keep_a_log_each(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))  # For the child's function.
    settings = RunSettings(tmp_path, range(1), "cpu")
    for job in (1, 2):
        with settings.open_contexts(tmp_path, threads=1, job=job) as (context,):
            context.servers.shared("service", partial(start_saying, f"Job {job}"))
    logs = {log.parent.name: log.read_text() for log in tmp_path.rglob("service.log")}
    assert logs == {"job-1": "Job 1\n", "job-2": "Job 2\n"}


@pytest.mark.slow
def test_a_run_resumes_shares_its_steps_and_labels_its_cells(cli, monkeypatch):
    monkeypatch.setenv("ENCODERGUARD_REDIS", "redis://the user's own, which no step may see")
    command = ["reproduce", "di-6", *DATA, *SMALL, "--data", "cifar100=sample[1000:1300]"]

    def steal_and_interrupt(*arguments):
        steal(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        # Inside a step's own work, where nearly all of a run's time goes.
        patch.setattr("workbench.reproduce.steps.purchases.steal", steal_and_interrupt)
        assert cli.run(*command, "--jobs", 1).status == 130
    finished = cli.run(*command, "di-12", "--jobs", 2)
    assert finished.status == 0, finished.err
    assert "8 of 12 steps remain" in finished.err
    started = [
        line
        for job in (1, 2)
        for line in Path(f"out/logs/job-{job}.log").read_text().splitlines()
        if line.startswith("Seed 0: ")
    ]
    assert len(started) == 8
    training_log = next(Path("out/steps").glob("*/trained-*/step.log"))
    assert "Training: " in training_log.read_text()

    rows, page = rows_of("di-6"), Path("out/di-6.md").read_text()
    victim, substituted = rows["The victim"][0], rows["50 (50K) STL-10 queries"][0]
    assert victim.mean > 40
    assert victim.paper == 87.4
    assert victim.substituted == []
    assert substituted.substituted == ["CIFAR-100 for STL-10"]
    assert f"| The victim | {victim.mean:.1f} (87.4) | – ᵃ (73.4) | – ᵇ (49.5) |" in page  # noqa: RUF001
    assert "ᵇ Left out: SVHN is not at hand" in page
    assert "| SVHN queries give the worst copy | Not measured | Holds: 84.8 to 86.8 " in page
    assert "a trial at 0.01 of that scale" in page
    assert "(di-6.accuracy.svg)" in page
    assert Path("out/di-6.accuracy.svg").read_text().rstrip().endswith("</svg>")

    claims = Path("out/steps").glob("*/claimed-*/verdict.json")
    signed = [Verdict.read(each).similarity.cosine for each in claims]
    cosines = [row[0].mean for row in rows_of("di-12").values() if row[0] and row[0].values]
    assert len(signed) == 3
    assert sorted(cosines) == pytest.approx(sorted(signed))

    again = cli.run("reproduce", "di-10", *command[1:])
    assert again.status == 0
    assert "0 of 12 steps remain" in again.err
    assert 0 < rows_of("di-10")["Stolen with CIFAR-10"][0].mean < math.sqrt(0.5)
    assert "--force" in cli.refusal(*command, "--seed", 1)
    assert Path("out/di-6.md").read_text() == page
