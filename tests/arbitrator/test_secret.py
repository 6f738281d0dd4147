"""The arbitrator's secret, and what is derived from it."""

import hashlib
import hmac

from arbitrator.secret import SECRET_FILE, Secret

SECRET = Secret(key="ab" * 32)


def test_derivation_is_the_documented_hmac():
    expected = hmac.new(b"\xab" * 32, b'["split","x"]', hashlib.sha256).hexdigest()
    assert SECRET.derive("split", "x").key == expected


def test_each_arbitrator_has_its_own_private_lasting_secret(tmp_path):
    secret = Secret.load_or_create(tmp_path / "a")
    assert secret == Secret.load_or_create(tmp_path / "a")
    assert secret != Secret.load_or_create(tmp_path / "b")
    assert (tmp_path / "a" / SECRET_FILE).stat().st_mode & 0o077 == 0
