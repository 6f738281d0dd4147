"""Signing a verdict, and verifying it."""

import copy
import json
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from arbitrator.secret import Secret
from arbitrator.verdicts.signatures import Signer, read_public_key, verify
from encoderguard.errors import EncoderGuardError
from tests.harness.arbitration import FIXTURES

SIGNED = FIXTURES / "verdict-2"


def alterations(value):
    """Yield copies of a JSON value, each with one part changed, removed or added."""
    if not isinstance(value, dict | list):
        changed = {str: lambda: value[:-1] + "01"[value[-1] == "0"], bool: lambda: not value}
        yield changed.get(type(value), lambda: (value or 0) + 1)()
        return
    for key in value if isinstance(value, dict) else [0][: len(value)]:
        for other in alterations(value[key]):
            altered = copy.copy(value)
            altered[key] = other
            yield altered
        shorter = copy.copy(value)
        del shorter[key]
        yield shorter
    yield value | {"extra": 1} if isinstance(value, dict) else [*value, 1]


def test_a_stored_verdict_verifies_and_no_altered_field_does():
    content = (SIGNED / "verdict.json").read_bytes()
    key = read_public_key((SIGNED / "public-key.pem").read_bytes(), "The key")
    assert verify(content, key, "It").to_bytes() == content
    forgeries = [json.dumps(fields).encode() for fields in alterations(json.loads(content))]
    assert len(forgeries) > 250
    for forgery in [*forgeries, content.replace(b"{", b'{"verdict": "stolen",', 1)]:
        with pytest.raises(EncoderGuardError):
            verify(forgery, key, "It")


def test_the_signature_is_over_the_documented_bytes():
    def number(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    fields = json.loads((SIGNED / "verdict.json").read_text(), parse_float=number)
    signature = bytes.fromhex(fields.pop("signature"))
    message = "EncoderGuard verdict\n" + json.dumps(fields, sort_keys=True, separators=(",", ":"))
    key = load_pem_public_key((SIGNED / "public-key.pem").read_bytes())
    assert key.verify(signature, message.encode()) is None


@pytest.mark.slow
def test_verify_takes_the_verdict_however_it_was_saved(cli, party, registered, bundle, arbitrator):
    verdict = cli.json("claim", "registration.json", bundle, "--out", "out", *party.options)
    Path("key.pem").write_bytes(httpx.get(f"{arbitrator.url}/v1/public-key").content)
    assert cli.json("verify", "out/verdict.json", "--public-key", "key.pem")["valid"]
    text = json.dumps(dict(reversed(verdict.items())), indent=1).replace(": 1.0,", ": 1,")
    for encoding in ("utf-8-sig", "utf-16"):
        for name, content in (("saved.json", text), ("saved.pem", Path("key.pem").read_text())):
            Path(name).write_text(content, encoding, newline="\r\n")
        assert "signature is valid" in cli.text("verify", "saved.json", "--public-key", "saved.pem")

    Path("other.pem").write_bytes(Signer(Secret(key="33" * 32)).public_pem)
    Path("forged.json").write_text(json.dumps(verdict | {"level": 0.05}))
    for file, key, cause in [
        ("forged.json", "key.pem", "was altered"),
        ("out", "other.pem", "not signed with this public key"),
        ("out", "forged.json", "is not an arbitrator's public key"),
        (FIXTURES / "arbitrator-0001/verdict.json", "key.pem", "has no signature"),
    ]:
        assert cause in cli.refusal("verify", file, "--public-key", key)
