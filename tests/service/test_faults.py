"""Requests mixed with kills, failing writes, backups and restores, in a seeded order."""

import json
import random
import resource
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from redis import Redis

from encoderguard.fingerprint.sample import Sample
from service.engines.engine import TOLERANCES, relative_distance
from service.ledger import open_ledger, slots
from service.ledger.period import Period
from service.ledger.usage import usage_by_account
from tests.harness.ledgers import REGISTRATION, holder_of
from tests.harness.marks import mark_for, marked, sample_of
from tests.harness.processes import free_port, redis_server, reporting, wait_until
from tests.harness.service import as_base64

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="This needs Linux.")

EVENTS = [
    "kill",
    "fail_writes",
    "back_up",
    "restore",
    "lose_and_restore",
    "put_back_copy",
    "revoke",
]
REQUESTS_PER_EVENT = 24


class Shop:
    """A real service with its ledger, and what its customers know that they have received."""

    def __init__(self, cli, stack, bundle, mark, *, uses_redis, seed):
        self.cli, self.stack, self.bundle, self.mark = cli, stack, bundle, mark
        self.random, self.threads = random.Random(seed), stack.enter_context(ThreadPoolExecutor(4))
        self.port, self.redis_port = free_port(), uses_redis and free_port()
        self.redis = f"redis://127.0.0.1:{self.redis_port}/0" if uses_redis else None
        self.options = ["--redis", self.redis] if uses_redis else ["--state", "store"]
        self.keys, self.revoked, self.slot_by_name = {}, set(), {}
        self.owed, self.open_requests, self.retries = Counter(), [], Counter()
        self.one_answer, self.wrong_names = {}, set()
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=60)
        self.start()
        self.open_account()
        self.back_up()
        self.stop()
        shutil.copytree("store", "copy")
        self.start()

    def start(self):
        Path("store").mkdir(exist_ok=True)
        if self.redis:
            self.redis_process = self.stack.enter_context(redis_server("store", self.redis_port))
        serve = ["serve", "--encoder", self.bundle, "--registration", "r.json", "--engine", "torch"]
        serve += ["--port", self.port, "--log-level", "error", *self.options]
        self.service = self.stack.enter_context(reporting(*serve, stderr=subprocess.PIPE))
        self.log = collect_lines(self.service.stderr)
        wait_until(lambda: self.status("/readyz") == 200)

    def stop(self):
        for process in (self.service, *([self.redis_process] if self.redis else [])):
            process.kill()
            process.wait()

    def ledger(self):
        return open_ledger(Path("store"), self.redis)

    def used(self):
        return Counter({account.name: account.used for account in self.ledger().accounts()})

    def status(self, path):
        with suppress(httpx.TransportError):
            return self.http.get(path).status_code

    def open_account(self):
        name = f"account {len(self.slot_by_name)}"
        account = self.cli.json("keys", "create", name, *self.options)
        self.keys[name], self.slot_by_name[name] = account["key"], account["slot"]

    def send_requests(self):
        for name in self.random.choices(sorted(self.keys), k=REQUESTS_PER_EVENT):
            request = self.threads.submit(
                self.buy, name, self.keys[name], self.random.getrandbits(64)
            )
            self.open_requests.append((name, request))
        self.open_requests[3][1].result()  # So that the event comes amid the requests.

    def buy(self, name, key, seed):
        """Ask until an answer arrives, losing some on the way, and return its number of images."""
        draw = np.random.default_rng(seed)
        images = draw.integers(0, 256, (draw.integers(1, 4), 28, 28, 3), np.uint8)
        body = {"input": [as_base64(image) for image in images]}
        has_key, replies_to_lose = draw.random() < 0.5, draw.integers(0, 3)
        for attempt in range(3000):
            headers = {"Authorization": f"Bearer {key}", "x-stainless-retry-count": str(attempt)}
            headers |= {"Idempotency-Key": str(seed)} if has_key else {}
            try:
                response = self.http.post("/v1/embeddings", json=body, headers=headers)
            except httpx.TransportError:
                response = httpx.Response(503)
            assert response.status_code in (200, 503), response.text
            if response.status_code == 503:
                self.retries["after a fault"] += 1
                time.sleep(0.2)
            elif replies_to_lose:
                replies_to_lose -= 1
            else:
                self.one_answer[name] = images, [x["embedding"] for x in response.json()["data"]]
                return len(images)
        raise AssertionError("The service never answered.")

    def collect_answers(self):
        while self.open_requests:
            name, request = self.open_requests.pop()
            self.owed[name] += request.result()

    def settle(self):
        """Wait for every answer, and check that each was charged exactly once."""
        self.collect_answers()
        ledger = self.ledger()
        wait_until(lambda: self.used() == self.owed, seconds=20)
        for account in ledger.accounts():
            assert sum(each.images for each in ledger.purchases(account.slot)) == account.used
        total = self.owed.total()
        assert sum(each.used for each in usage_by_account(ledger, Period())) == total
        assert sum(each.used for each in ledger.daily_totals(Period())) == total

    def check_names(self):
        """Trace each account's answers, lost or not. Another's name must come with a warning."""
        ledger = self.ledger()
        for name, slot in self.slot_by_name.items():
            holder = holder_of(ledger, slot)
            if holder.account and holder.account.name != name:
                assert any("another account may have held" in each for each in holder.warnings)
                self.wrong_names.add(holder.account.name)
            elif self.owed[name] and not self.is_crowded:
                assert holder.account

    @property
    def is_crowded(self):
        return self.mark.slots < 100

    def kill(self):
        self.stop()
        self.start()

    def fail_writes(self):
        with self.writes_failing():
            wait_until(lambda: self.status("/readyz") == 503)
            wait_until(lambda: any("failed: " in line for line in self.log))
        wait_until(lambda: self.status("/readyz") == 200)

    @contextmanager
    def writes_failing(self):
        if self.redis:
            with Redis.from_url(self.redis) as client:
                client.config_set("min-replicas-to-write", 1)
                yield
                client.config_set("min-replicas-to-write", 0)
            return
        limits = resource.prlimit(self.service.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.service.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        yield
        resource.prlimit(self.service.pid, resource.RLIMIT_FSIZE, limits)

    def back_up(self):
        before = self.used()
        self.cli.json("backup", *self.options, "--out", "shop.backup", "--force")
        after = self.used()
        shutil.rmtree("trial", ignore_errors=True)
        self.cli.json("restore", "shop.backup", "--state", "trial")
        self.saved = Counter(
            {each.name: each.used for each in open_ledger(Path("trial")).accounts()}
        )
        assert before <= self.saved <= after

    def restore(self):
        self.settle()
        lost = self.cli.json("restore", "shop.backup", *self.options, "--force")["lost"]
        assert Counter(lost["charges"]) == self.owed - self.saved
        assert set(lost["accounts"]) >= self.keys.keys() - self.saved.keys()
        self.go_back_to(self.saved)
        assert all(self.ledger().authenticate(key) is None for key in self.revoked)

    def restore_amid_requests(self):
        self.settle()
        self.back_up()
        self.send_requests()
        lost = self.cli.json("restore", "shop.backup", *self.options, "--force")["lost"]
        self.collect_answers()
        used = self.used()
        assert self.saved <= used <= self.owed
        if not self.redis:  # Redis goes on charging between the comparison and the replacement.
            assert used + Counter(lost["charges"]) >= self.owed
        self.owed = used

    def lose_and_restore(self):
        self.settle()
        self.stop()
        shutil.rmtree("store")
        self.start()
        assert self.cli.json("restore", "shop.backup", *self.options)["lost"] is None
        self.go_back_to(self.saved)
        self.revoked.clear()

    def put_back_copy(self):
        """Restore by copying files, which the ledger cannot notice."""
        self.settle()
        self.stop()
        shutil.rmtree("store")
        shutil.copytree("copy", "store")
        self.start()
        self.go_back_to(Counter({"account 0": 0}))
        self.revoked.clear()

    def revoke(self):
        self.settle()
        for name in sorted(self.keys):
            self.revoked.add(self.keys[name])
            self.keys[name] = self.cli.json("keys", "rotate", name, *self.options)["key"]

    def go_back_to(self, used):
        """Expect only these accounts and charges, and give a new key to any that lacks one."""
        self.owed, ledger = used.copy(), self.ledger()
        self.keys = {name: self.keys.get(name, "") for name in used}
        for name, key in self.keys.items():
            if not ledger.authenticate(key):
                self.keys[name] = ledger.rotate(name)


def collect_lines(stream):
    """Return a list that grows by a stream's lines."""
    lines = []
    threading.Thread(target=lines.extend, args=(stream,), daemon=True).start()
    return lines


@pytest.mark.slow
@pytest.mark.parametrize(
    ("uses_redis", "slot_count", "seed"),
    [(False, 16, 0), (True, 100_000, 1)],
    ids=["sqlite", "redis"],
)
def test_every_answer_is_billed_once_and_no_innocent_is_named(
    cli, bundle, encoder, monkeypatch, uses_redis, slot_count, seed
):
    monkeypatch.setattr(slots.secrets, "randbelow", random.Random(seed).randrange)
    mark = mark_for(encoder, sample_of(encoder, "sample[:400]"), slots=slot_count)
    Path("r.json").write_text(
        json.dumps({"id": REGISTRATION, "mark": mark.model_dump(mode="json")})
    )
    with ExitStack() as stack:
        shop = Shop(cli, stack, bundle, mark, uses_redis=uses_redis, seed=seed)
        events = [
            *EVENTS,
            "kill",
            "fail_writes",
            "back_up",
            "restore",
            "restore_amid_requests",
            "revoke",
        ]
        for event in shop.random.sample(events, len(events)):
            print("Event:", event)
            shop.open_account()
            shop.send_requests()
            getattr(shop, event)()
            shop.settle()
            shop.check_names()
    assert shop.retries["after a fault"] > 0
    # Among 16 slots a lost one is sure to be given again, and so the warning is put to the test.
    assert bool(shop.wrong_names) == shop.is_crowded
    for name, slot in shop.slot_by_name.items():
        if name in shop.one_answer:
            images, answers = shop.one_answer[name]
            sample = Sample.of(images, encoder.embed(images), mark.basis.preprocessing)
            assert (
                relative_distance(np.array(answers), marked(mark, sample, slot))
                < TOLERANCES["fp32"]
            )
