"""A verdict that was reached after a restore discloses it, under its signature."""

import json

import pytest

from arbitrator.verdicts.report import render_report
from arbitrator.verdicts.signatures import read_public_key, verify
from arbitrator.verdicts.verdict import Verdict
from encoderguard.errors import EncoderGuardError
from tests.harness.arbitration import FIXTURES

CONTENT = (FIXTURES / "verdict-5/verdict.json").read_bytes()
KEY = read_public_key((FIXTURES / "verdict-5/public-key.pem").read_bytes(), "The key")


def test_the_stored_verdict_verifies_and_keeps_its_bytes():
    assert verify(CONTENT, KEY, "It").to_bytes() == CONTENT


def test_the_restores_cannot_be_removed():
    fields = json.loads(CONTENT)
    del fields["restores"]
    with pytest.raises(EncoderGuardError, match="was altered"):
        verify(json.dumps(fields).encode(), KEY, "It")


def test_the_report_gives_the_period_that_was_lost():
    verdict = Verdict.parse(CONTENT, "It")
    (restore,) = verdict.restores
    period = f"from {restore.backup_made_at:%F %T} to {restore.restored_at:%F %T} UTC"
    assert f"restored from a backup, and lost its records {period}." in render_report(verdict)


def test_a_verdict_without_a_restore_mentions_none():
    assert "restored" not in render_report(Verdict.read(FIXTURES / "verdict-2/verdict.json"))
