import json
import os
import signal
import subprocess

import psutil
import pytest

from encoderguard import load_encoder, load_images
from encoderguard.progress import silent
from tests.harness.processes import ENCODERGUARD, is_alive, running, wait_until
from workbench.demo.datasets import split_images
from workbench.demo.summary import Summary, describe

SUSPECTS = {
    "leaked": "owner",
    "thief": "thief",
    "emma_thief": "emma-thief",
    "independent": "independent",
}


@pytest.fixture(scope="module")
def miniature(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    command = [*ENCODERGUARD, "demo", "--data", "sample[:1000]", "--effort", "0.9", "--out", out]
    # A user's own setting, which the demo's service must not pick up.
    env = os.environ | {"ENCODERGUARD_REDIS": "not a URL"}
    finished = subprocess.run(command, capture_output=True, text=True, env=env, timeout=500)
    assert finished.returncode == 0, finished.stderr
    return out, finished


@pytest.mark.slow
def test_the_miniature_convicts_the_leak_and_not_the_independent_encoder(miniature):
    out, _ = miniature
    summary = Summary.read(out / "summary.json")
    assert summary.leaked.verdict.verdict == "stolen"
    assert summary.independent.verdict.verdict == "inconclusive"
    assert summary.queries == split_images(load_images("sample[:1000]"), 0, silent).budget
    assert summary.cut_off
    assert summary.leaked.verdict.settings.reference_epochs == 180  # 50, stretched 4 times, × 0.9
    assert summary.thief.verdict.similarity.cosine > 0.8
    assert abs(summary.independent.verdict.similarity.cosine) < 0.3


@pytest.mark.slow
def test_the_demo_ends_by_naming_the_thief_among_ten_accounts(miniature):
    out, finished = miniature
    summary = Summary.read(out / "summary.json")
    accounts = summary.accounts
    assert len(accounts.used) == 10
    assert all(accounts.used.values())
    assert summary.thief.verdict.verdict == "stolen"
    assert accounts.named == [accounts.thief]
    assert f"traced to {accounts.thief}" in finished.stdout.splitlines()[-1]
    assert summary.leaked.verdict.traced == summary.independent.verdict.traced == []


@pytest.mark.slow
def test_the_demo_leaves_the_bundles_and_verdicts_that_its_table_shows(miniature):
    out, finished = miniature
    summary = json.loads((out / "summary.json").read_text())
    for suspect, bundle in SUSPECTS.items():
        verdict = json.loads((out / "verdicts" / f"{suspect}.json").read_text())
        assert verdict == summary[suspect]["verdict"]
        assert verdict["suspect_identity"] == load_encoder(out / bundle).identity
        assert verdict["signature"] in (out / "verdicts" / f"{suspect}.html").read_text()
        title = "EMMA on" if suspect == "emma_thief" else suspect.title()
        lines = finished.stdout.splitlines()
        row = next(x.removeprefix(title).split() for x in lines if x.startswith(title))
        assert row[0] == f"{summary[suspect]['linear_probe']:.1f}"
        assert row[-1] == verdict["verdict"]
    assert "Training: owner" in finished.stderr
    assert "Querying: thief: {0}/{0}".format(summary["queries"]) in finished.stderr


@pytest.mark.slow
def test_the_copy_from_behind_the_adapter_is_claimed_under_its_own_registration(miniature):
    summary = Summary.read(miniature[0] / "summary.json")
    plain, defended = summary.thief.verdict, summary.emma_thief.verdict
    assert plain.adapter_identity is None
    assert len(defended.adapter_identity) == 64
    assert plain.registration != defended.registration


@pytest.mark.slow
def test_a_missed_thief_is_admitted(miniature):
    out, _ = miniature
    summary = Summary.read(out / "summary.json")
    for stand_in, missed in ((summary.leaked, False), (summary.independent, True)):
        shown = describe(summary.model_copy(update={"thief": stand_in}), out)
        assert any("missed the thief" in str(part) for part in shown) == missed


@pytest.mark.parametrize(("count", "pool", "budget"), [(17_500, 1200, 8000), (200, 50, 95)])
def test_no_two_parties_share_an_image(count, pool, budget):
    images = split_images(load_images(f"sample[:{count}]"), 0, silent)
    parts = [images.pool, images.independent, images.queries, images.test]
    assert (
        len({digest for part in parts for digest in part.hashes()}) == sum(map(len, parts)) == count
    )
    assert len(images.pool) == pool
    assert len(images.independent) == pool // 2
    assert images.budget == budget
    assert len(images.queries) > budget
    assert len(images.test) > 0


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name
)
@pytest.mark.slow
def test_no_process_outlives_the_demo(tmp_path, stop):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch)}}
    with running([*ENCODERGUARD, "demo"], stderr=subprocess.PIPE, **options) as demo:
        wait_until(lambda: len(psutil.Process(demo.pid).children()) >= 2)  # A server and a trainer.
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(stop)
        assert "Traceback" not in demo.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(is_alive, children)), seconds=30)
    if stop != signal.SIGKILL:
        assert demo.returncode == 130
        assert not list(scratch.glob("encoderguard-demo-*"))
