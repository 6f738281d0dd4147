import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("encoderguard", "service", "attacker_client", "arbitrator", "workbench")


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    files = [
        path for package in PACKAGES for path in (ROOT / package).rglob("[!.]*") if path.is_file()
    ]
    assert packed == {path.relative_to(ROOT).as_posix() for path in files if path.suffix != ".pyc"}
    assert "encoderguard/images/sample/fashion-mnist.npz" in packed
