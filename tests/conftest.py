import json
import logging
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from encoderguard import (
    Schedule,
    fit_classifier,
    load_encoder,
    load_images,
    save_bundle,
    train_simclr,
)
from tests.harness.samples import altered_bundle, untrained
from workbench.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Networks this small gain nothing from threads, which stall each other on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# The user's own settings could point a test at a real ledger.
for name in [name for name in os.environ if name.startswith("ENCODERGUARD_")]:
    del os.environ[name]
os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}"

# A background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    """Count a test as slow if it needs an arbitrator's process, apart from the protocol's own."""
    if "arbitrator" in item.fixturenames and item.path.name != "test_protocol.py":
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)  # After any deselection, so that the quick tests keep their order.
def pytest_collection_modifyitems(items):
    """Run the files with slow tests first, so that no worker is left alone with one at the end."""
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items[:] = sorted(items, key=lambda item: item.path not in slow_files)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Seed the generator that new layers draw from. As a hook, this precedes shared fixtures."""
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def engine_cache(tmp_path_factory):
    """Give all servers one temporary engine cache, so that each encoder is exported once."""
    os.environ["ENCODERGUARD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@dataclass
class Finished:
    status: int
    out: str
    err: str


class Cli:
    """Runs the `encoderguard` command in this process, which spares each call torch's import."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def run(self, *arguments):
        self._capsys.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["encoderguard", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Finished(stopped.value.code, *self._capsys.readouterr())

    def text(self, *arguments):
        finished = self.run(*arguments)
        assert finished.status == 0, finished.err
        return finished.out

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def refusal(self, *arguments):
        """Run a command that must be refused, and return its one line of error."""
        finished = self.run(*arguments)
        assert finished.status == 2
        assert finished.out == ""
        assert "Traceback" not in finished.err
        last = finished.err.splitlines()[-1]
        assert last.startswith("Error: ")
        return last


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENCODERGUARD_STATE", str(tmp_path / "state"))
    yield Cli(capsys, monkeypatch)
    for package in map(
        logging.getLogger, ("encoderguard", "service", "attacker_client", "arbitrator", "workbench")
    ):
        package.handlers, package.propagate = [], True
        package.setLevel(logging.NOTSET)


@pytest.fixture
def plugins(monkeypatch, tmp_path):
    """Put a researcher's module of attacks and defences in the current folder."""
    shutil.copy(Path(__file__).parent / "harness" / "research.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("research", None)


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The folder of a briefly trained `tiny` encoder."""
    folder = tmp_path_factory.mktemp("bundle")
    save_bundle(train_simclr(load_images("sample[:512]"), Schedule(6)), folder)
    return folder


@pytest.fixture(scope="session")
def classifier(bundle):
    """A classifier with a linear head on the encoder of `bundle`."""
    return fit_classifier(load_encoder(bundle), load_images("sample[:1000]"))


@pytest.fixture(scope="session")
def classifier_folder(classifier, tmp_path_factory):
    classifier.save(folder := tmp_path_factory.mktemp("classifier"))
    return folder


@pytest.fixture(scope="session")
def other_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    save_bundle(untrained(seed=1), folder)
    return folder


@pytest.fixture(
    scope="session", params=[("NaN", float("nan")), ("constant", 0.0)], ids=lambda p: p[0]
)
def broken_bundle(request, bundle, tmp_path_factory):
    """A bundle that gives NaN or a constant, and the word that a message about it must use."""
    word, value = request.param
    folder = tmp_path_factory.mktemp("broken") / "bundle"
    return altered_bundle(bundle, folder, lambda t: t["backbone.0.weight"].fill_(value)), word
