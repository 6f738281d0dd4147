import subprocess
import sys

import encoderguard


def test_every_public_name_exists():
    names = [getattr(encoderguard, name).__name__ for name in encoderguard.__all__]
    assert names == encoderguard.__all__


def test_help_and_keys_import_nothing_heavy():
    script = (
        "import sys, workbench.cli, service.ledger.sqlite_ledger, arbitrator.storage.registry;"
        "print(*{'torch', 'sklearn', 'scipy', 'fastapi', 'dbos'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "\n"
