"""Fetching a registration's probes from its arbitrator, and saving them as a folder."""

import zipfile
from pathlib import Path

from arbitrator.client import ArbitratorClient
from arbitrator.schemas import Registration
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.fingerprint.settings import MAX_PROBES
from encoderguard.storage.files import check_output_file, write_atomically, writing_to
from encoderguard.storage.temporary import temporary_file

PROBE_NAMES = tuple(f"{position:09d}.png" for position in range(MAX_PROBES))
"""The file name of the probe at each position."""


def save_probes(
    client: ArbitratorClient, registration: Registration, out: Path, *, force: bool = False
) -> int:
    """Save the probes in the folder `out` as a suspect is shown them, and return their number.

    `force` replaces probes that were saved there before. No other file is ever touched.
    """
    earlier = _earlier_probes(out, force=force)
    with temporary_file() as file:
        client.download_probes(registration, file)
        with reported_as(EncoderGuardError, f"{client.url} sent no zip of probes; check the URL"):
            archive = zipfile.ZipFile(file)
        for path in earlier:
            with writing_to(path):
                path.unlink()
        names = PROBE_NAMES[: len(archive.namelist())]
        for name in names:
            write_atomically(out / name, archive.read(name))
    return len(names)


def _earlier_probes(out: Path, *, force: bool) -> list[Path]:
    """Return the probes that `out` holds, and refuse a folder that may not be written."""
    check_output_file(out / PROBE_NAMES[0], force=True)
    found = sorted(out.glob("[!.]*"))
    if others := {path.name for path in found}.difference(PROBE_NAMES):
        raise EncoderGuardError(
            f"{out} holds {min(others)}, and a folder of probes must hold nothing else. "
            "Choose another --out."
        )
    if found and not force:
        raise EncoderGuardError(
            f"{out} holds probes already. Choose another --out, or add --force."
        )
    return found
