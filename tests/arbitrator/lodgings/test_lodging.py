"""Lodging a list, claiming, and proving the traced name, through a real arbitrator."""

import json
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from arbitrator.lodgings.slot_tree import SlotTree
from arbitrator.storage.registry import Registry
from arbitrator.verdicts.verdict import Verdict
from encoderguard import load_encoder
from encoderguard.errors import ApiError
from service.ledger import open_ledger
from service.ledger.rows import AccountRow, ServedRegistration, SlotGrant
from tests.harness.arbitration import Party, files_holding
from tests.harness.arbitrator_backups import back_up, restore
from tests.harness.ledgers import buy
from tests.harness.marks import marked, sample_of
from tests.harness.processes import postgresql_server, redis_server, server
from tests.harness.reports import section_text
from workbench.operations.registration_file import RegistrationFile

PROBES, SLOT = "sample[:200]", 7
RIVAL, BYSTANDER = "<b>rival</b> & {{7*7}}", "bystander"


class Owner:
    """A party with a registration, a ledger, and a file of the answers that it sold to `SLOT`."""

    def __init__(self, cli, party, bundle, ledger=None, where=("--state", "shop")):
        self.cli, self.party, self.where = cli, party, where
        options = ["--data", PROBES, "--slots", 50, "--out", "r.json", *party.options]
        cli.json("register", bundle, *options)
        self.registration = RegistrationFile.read(Path("r.json"))
        sample = sample_of(load_encoder(bundle), PROBES)
        np.save("resold.npy", marked(self.registration.mark, sample, SLOT))
        Path("key.pem").write_bytes(party.http.get("/v1/public-key").content)
        self.ledger = self.serve(ledger or open_ledger(Path("shop")))

    def serve(self, ledger):
        ledger.record_registration(ServedRegistration(self.registration.id, 50, time.time()))
        return ledger

    def sell(self, name, ledger=None):
        (ledger or self.ledger).create(name, slot=SLOT)
        buy(ledger or self.ledger, name, 200, self.registration.id)

    def lodge(self, *options):
        return self.cli.json("lodge", *self.where, *self.party.options, *options)

    def claim(self, *options):
        command = ["claim", "r.json", "resold.npy", "--out", "case", "--force"]
        return self.cli.json(*command, *self.party.options, *options)

    def verified(self):
        (account,) = self.cli.json("verify", "case", "--public-key", "key.pem")["accounts"]
        return account


@pytest.fixture
def owner(cli, party, bundle):
    return Owner(cli, party, bundle)


def annex_text():
    return section_text(Path("case/report.html").read_text(), "annex")


def test_a_lodged_name_is_proven_and_nobody_else_is_disclosed(cli, owner, arbitrator):
    owner.ledger.create(BYSTANDER, slot=SLOT - 1)
    owner.lodge()
    owner.sell(RIVAL)
    receipt = owner.lodge()
    assert (receipt["number"], receipt["slots"], receipt["new"]) == (2, 2, True)
    assert owner.lodge() == receipt | {"new": False}
    assert cli.json("verify", receipt["receipt"], "--public-key", "key.pem")["valid"]
    owner.ledger.create("later")
    owner.lodge()

    verdict = owner.claim("--state", "shop")
    assert (verdict["format_version"], len(verdict["lodgings"])) == (8, 3)
    assert verdict["traced"][0]["lodged"] == "confirmed"
    since = receipt["created_at"].replace("Z", "+00:00")
    assert owner.verified() == {"slot": 7, "account": RIVAL, "lodged": "confirmed", "since": since}
    assert f"confirmed. The owner had given it to number {SLOT} by" in annex_text()
    assert "Answers for 200 images, on 1 day" in annex_text()
    assert "The arbitrator has not seen, checked or signed it" in annex_text()
    assert not files_holding(BYSTANDER, Path("case"))
    assert not files_holding(owner.ledger.secret(), Path("case"))
    assert not files_holding(BYSTANDER, arbitrator.state)
    assert not files_holding("{{7*7}}", arbitrator.state)


def test_an_annex_is_added_afterwards_and_never_overwritten_unasked(cli, owner):
    owner.sell(RIVAL)
    assert "lodgings" not in owner.claim()
    assert not Path("case/annex.json").exists()
    owner.lodge()  # This is too late for the claim.
    open_ledger(Path("other")).create("innocent", slot=SLOT)
    assert "no record of serving" in cli.refusal("annex", "case", "--state", "other")
    (account,) = cli.json("annex", "case", "--state", "shop")["accounts"]
    assert account == owner.verified()
    assert account["lodged"] == "unconfirmed"
    assert "rests on the owner's word alone" in annex_text()
    assert "was given in order, and not drawn at random" in annex_text()
    assert "--force" in cli.refusal("annex", "case", "--state", "shop")
    cli.json("annex", "case", "--state", "shop", "--force")
    assert RIVAL in annex_text()
    owner.claim()
    assert not files_holding("{{7*7}}", Path("case"))


def test_an_owner_cannot_show_only_the_list_that_suits_it(cli, owner):
    owner.sell("acme")
    owner.lodge()
    second = owner.serve(open_ledger(Path("second")))
    owner.sell("framed", second)
    assert "not from this ledger" in cli.refusal("lodge", "--state", "second", *owner.party.options)
    owner.lodge("--state", "second", "--force")
    owner.claim("--state", "shop")
    first_proof, _ = json.loads(Path("case/annex.json").read_text())["slots"][0]["proofs"]
    assert owner.claim("--state", "second")["traced"][0]["lodged"] == "incomplete"
    assert owner.verified()["lodged"] == "incomplete"
    assert "could be someone else's" in annex_text()

    annex = json.loads(Path("case/annex.json").read_text())
    annex["slots"][0]["proofs"][0] = first_proof
    Path("case/annex.json").write_text(json.dumps(annex))
    assert "lists contradict" in cli.refusal("verify", "case", "--public-key", "key.pem")


def test_a_name_that_is_only_in_the_report_is_said_to_be_unproven(cli, owner):
    owner.sell("acme")
    owner.lodge()
    owner.claim("--state", "shop")
    verify = ["verify", "case", "--public-key", "key.pem"]
    assert "unproven_slots" not in cli.json(*verify)
    annex = json.loads(Path("case/annex.json").read_text())
    for changes in ({"account": "framed", "proofs": [None]}, {"account": None}):
        annex["slots"][0] |= changes
        Path("case/annex.json").write_text(json.dumps(annex))
        assert cli.json(*verify)["unproven_slots"] == [SLOT]
    Path("case/annex.json").unlink()
    assert f"No name is proven for number {SLOT}" in cli.text(*verify)


def test_a_ledger_that_was_opened_by_mistake_is_not_lodged(cli, party):
    ledger, lodge = open_ledger(Path("typo")), ["lodge", "--state", "typo", *party.options]
    assert "no accounts" in cli.refusal(*lodge, "--force")
    ledger.create("acme")
    assert "never served" in cli.refusal(*lodge)
    assert party.client.list_lodgings() == []


def test_a_party_sees_only_its_own_lodgings_and_a_root_is_a_hash(party, arbitrator):
    party.client.lodge("ab" * 32)
    assert Party.new(arbitrator, "another lodger").client.list_lodgings() == []
    for body in ({"root": "acme"}, {"root": "ab" * 32, "created_at": "2001-01-01T00:00:00Z"}):
        assert party.http.post("/v1/lodgings", json=body).status_code == 400
    assert party.http.get("/v1/lodgings", headers={"Authorization": ""}).status_code == 401


def test_a_ledger_in_redis_is_lodged_and_proven(cli, party, bundle, tmp_path):
    with redis_server(tmp_path) as redis:
        where = ("--redis", redis.url)
        owner = Owner(cli, party, bundle, open_ledger(tmp_path, redis.url), where)
        owner.sell(RIVAL)
        owner.lodge()
        owner.claim(*where)
    assert owner.verified()["lodged"] == "confirmed"


def test_a_hundred_thousand_accounts(owner):
    owner.sell(RIVAL)
    owner.lodge()
    others = [(slot, f"customer {slot}") for slot in range(100_000) if slot != SLOT]

    def with_others(ledger):
        accounts = [AccountRow(slot, name, name, None) for slot, name in others]
        grants = [SlotGrant(slot, name, time.time(), None) for slot, name in others]
        more = {"accounts": ledger.accounts + accounts, "slot_grants": ledger.slot_grants + grants}
        return ledger.model_copy(update=more)

    owner.ledger.replace(with_others)
    assert owner.lodge()["slots"] == 100_000
    assert len(owner.claim("--state", "shop")["lodgings"]) == 2
    assert owner.verified()["lodged"] == "confirmed"


@pytest.mark.slow
@pytest.mark.parametrize("store", [nullcontext, postgresql_server], ids=["sqlite", "postgresql"])
def test_lodgings_are_limited_and_survive_a_restore(cli, bundle, tmp_path, store):
    state, file = tmp_path / "arbitrator", tmp_path / "backup.zip"
    with store() as database:
        key = Registry(state, database).create_party("owner")
        serve = ["arbitrator", "serve", "--state", state, "--max-lodgings", 2]
        serve += ["--database", database] if database else []
        with server(*serve) as first:
            owner = Owner(cli, Party(first.url, key), bundle)
            owner.sell(RIVAL)
            kept = owner.lodge()
            back_up(state, file, database)
            owner.ledger.create(BYSTANDER)
            lost = owner.lodge()
            assert owner.lodge()["id"] == lost["id"]
            with pytest.raises(ApiError, match="--max-lodgings"):
                owner.party.client.lodge(SlotTree("another").root)
        assert "lost at least 1 lodging" in " ".join(restore(file, state, database, force=True))
        with server(*serve) as second:
            owner.party = Party(second.url, key)
            assert [each.id for each in owner.party.client.list_lodgings()] == [kept["id"]]
            owner.claim("--state", "shop")
    assert [each.root for each in Verdict.read(Path("case/verdict.json")).lodgings] == [
        kept["root"]
    ]
    assert owner.verified()["lodged"] == "confirmed"
    assert "may have lost lists that said otherwise" in annex_text()
    assert cli.json("verify", lost["receipt"], "--public-key", "key.pem")["root"] == lost["root"]
