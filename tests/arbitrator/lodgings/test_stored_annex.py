"""`verify` and `annex` on a frozen verdict, annex and receipt, as they are and when altered."""

import json
import shutil
from pathlib import Path

import pytest

from arbitrator.lodgings.schemas import Lodging
from arbitrator.verdicts.verdict import Verdict
from service.ledger import open_ledger
from service.ledger.leases import Lease
from service.ledger.rows import ServedRegistration
from tests.harness.arbitration import FIXTURES
from tests.harness.reports import section_text
from workbench.operations.annex.record import Annex
from workbench.operations.annex.writing import render_annex

STORED = FIXTURES / "verdict-8"
KEY = ["--public-key", STORED / "public-key.pem"]


@pytest.fixture
def case(cli):
    return shutil.copytree(STORED, Path("case"))


def alter(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields))


@pytest.mark.parametrize(
    ("kind", "name"), [(Verdict, "verdict"), (Annex, "annex"), (Lodging, "receipt")]
)
def test_a_stored_file_keeps_its_bytes(kind, name):
    path = STORED / f"{name}.json"
    assert kind.read(path).to_bytes() == path.read_bytes()


@pytest.mark.parametrize("given", [STORED, STORED / "annex.json"], ids=["folder", "annex"])
def test_the_stored_annex_proves_its_name(cli, given):
    (account,) = cli.json("verify", given, *KEY)["accounts"]
    assert (account["account"], account["lodged"]) == ("acme", "confirmed")


def test_a_verdict_alone_says_nothing_of_an_annex(cli):
    assert "accounts" not in cli.json("verify", STORED / "verdict.json", *KEY)


def test_a_receipt_verifies_until_its_date_is_changed(cli, case):
    assert "Imaging Ltd lodged the hash" in cli.text("verify", case / "receipt.json", *KEY)
    alter(case / "receipt.json", lambda fields: fields.update(created_at="2020-01-01T00:00:00Z"))
    assert "was altered" in cli.refusal("verify", case / "receipt.json", *KEY)


def test_a_lodging_cannot_be_dropped_from_a_verdict(cli, case):
    alter(case / "verdict.json", lambda fields: fields["lodgings"].pop(0))
    assert "was altered" in cli.refusal("verify", case, *KEY)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda slot: slot.update(account="framed"), "lists contradict this name"),
        (lambda slot: slot.update(account="acme\nConfirmed."), "cannot be a name"),
        (lambda slot: slot.update(slot=1), "not those of the verdict"),
        (lambda slot: slot["proofs"].pop(0), "answers for 1 list, and the verdict discloses 2"),
        (lambda slot: slot["proofs"].reverse(), "does not fit the list"),
        (lambda slot: slot["proofs"][1].update(account="framed"), "does not fit the list"),
        (lambda slot: slot["proofs"][1]["siblings"].pop(), "is not an annex"),
    ],
)
def test_an_altered_annex_is_refused(cli, case, change, cause):
    alter(case / "annex.json", lambda fields: change(fields["slots"][0]))
    assert cause in cli.refusal("verify", case, *KEY)


def test_a_withheld_proof_leaves_the_name_unproven(cli, case):
    alter(case / "annex.json", lambda fields: fields["slots"][0]["proofs"].__setitem__(0, None))
    assert "The name is not confirmed" in cli.text("verify", case, *KEY)


def test_the_same_ledger_gives_the_stored_proofs_and_an_earlier_report_is_kept(cli, case):
    stored, ledger = json.loads((case / "list.json").read_text()), open_ledger(Path("state"))
    for slot, account in stored["grants"]:
        ledger.create(account, slot=slot)

    def as_it_was(now):  # Its accounts were opened before the verdict.
        grants = [each._replace(given_at=None) for each in now.slot_grants]
        return now.model_copy(update={"noise_secret": stored["secret"], "slot_grants": grants})

    ledger.replace(as_it_was)
    verdict = Verdict.read(case / "verdict.json")
    ledger.record_registration(ServedRegistration(verdict.registration, 100_000, 0))
    ledger.commit(
        Lease(ledger.account("acme").slot, 50, 30, None, "m", verdict.registration, "2026-01-02")
    )
    (case / "annex.json").unlink()
    (case / "report.html").write_text("A report from an earlier release")
    assert "Add --force" in cli.refusal("annex", case)
    cli.json("annex", case, "--force")
    made, frozen = (Annex.read(folder / "annex.json").slots[0] for folder in (case, STORED))
    assert made.proofs == frozen.proofs
    assert "2026-01-02 m The one tested 50" in section_text(
        (case / "report.html").read_text(), "annex"
    )


def test_an_annex_says_when_the_ledger_has_no_dates_and_keeps_markup_as_text():
    annex, markup = Annex.read(STORED / "annex.json"), "<script>1</script>"
    unknown = {"opened_at": None, "purchases": [], "unrecorded_images": 9, "warnings": [markup]}
    old = annex.model_copy(update={"slots": [annex.slots[0].model_copy(update=unknown)]})
    text = section_text(render_annex(old, Verdict.read(STORED / "verdict.json")), "annex")
    assert "Opened Not recorded." in text
    assert "Answers for 9 images, before the ledger recorded days" in text
    assert markup in text


def test_an_annex_needs_a_traced_slot(cli):
    assert "traces no slot" in cli.refusal("annex", FIXTURES / "verdict-2")
