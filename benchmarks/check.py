"""How long `encoderguard check` takes on a file of each kind, once the images are embedded."""

import argparse
import json
import os
import secrets
import subprocess
import time
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from arbitrator.schemas import FingerprintCommitment
from benchmarks import servers
from benchmarks.tiny import noise_images, save_tiny
from encoderguard import ImageSet, load_encoder
from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.outputs import OutputKind
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import DEFAULT_SLOTS, QualityLimits
from encoderguard.progress import silent
from encoderguard.storage.temporary import temporary_folder
from workbench.operations.registration_file import RegistrationFile

_SLOT = 7
_CLASSES = 100
_RESULTS = 10


def write_registration(draft: FingerprintDraft, path: Path) -> Mark:
    """Write a registration with every slot, without an arbitrator, and return its mark."""
    mark, _ = draft.mark(secrets.token_hex(32), draft.encoder_identity or "")
    settings, number = DetectionSettings.for_basis(draft.basis, DEFAULT_SLOTS), "0" * 24
    RegistrationFile(
        id=f"registration_{number}",
        encoder=f"encoder_{number}",
        probes=f"dataset_{number}",
        encoder_identity=mark.encoder_identity,
        tests=["fingerprint"],
        fingerprint=FingerprintCommitment(basis=f"basis_{number}", **dict(settings)),
        mark=mark,
    ).write(path, mode=0o600)
    return mark


def resellers_outputs(answers: Floats, kind: OutputKind) -> NDArray[Any]:
    """Return what a product that runs on N×d bought answers shows. Every image is searched by."""
    centred = answers - answers.mean(axis=0)
    if kind == "bits":
        return np.packbits(centred > 0, axis=1)
    if kind == "scores":
        weights = np.random.default_rng(0).normal(size=(answers.shape[1], _CLASSES))
        return np.asarray(centred @ weights)
    if kind == "rankings":
        rows = torch.from_numpy(unit_rows(answers))
        return torch.cat([(x @ rows.T).topk(_RESULTS).indices for x in rows.split(1000)]).numpy()
    return answers


def timed_check(folder: Path, encoder: str, kind: OutputKind) -> tuple[float, dict[str, Any]]:
    """Run the command in a new process, and return its seconds and its result."""
    command = [*servers.COMMAND, "check", "--kind", kind, "--json"]
    command += [str(folder / "registration.json"), str(folder / "outputs.npy")]
    command += ["--encoder", encoder, "--images", str(folder / "images.npy")]
    command += ["--cache", str(folder), "--device", "cpu"]
    start = time.perf_counter()
    no_ledger = os.environ | {"ENCODERGUARD_STATE": str(folder), "ENCODERGUARD_REDIS": ""}
    finished = subprocess.run(command, stdout=subprocess.PIPE, env=no_ledger, check=True)
    return time.perf_counter() - start, json.loads(finished.stdout)


def main() -> None:
    """Print the seconds of a check for each kind and number of rows, with what it found."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", help="By default an untrained `tiny` one.")
    parser.add_argument("--rows", type=int, nargs="+", default=[4_000, 8_000, 16_000])
    chosen = parser.parse_args()
    with temporary_folder() as folder:
        source = chosen.encoder or str(save_tiny(folder / "tiny"))
        encoder, pixels = load_encoder(source), noise_images(max(chosen.rows))
        images = ImageSet.from_array(pixels)
        np.save(folder / "images.npy", pixels)
        draft = FingerprintDraft.fit(encoder, images, QualityLimits(), 0, silent)
        mark = write_registration(draft, folder / "registration.json")
        sample = Sample.for_basis(mark.basis, images, encoder.embed(images))
        features = mark.basis.features(sample.embeddings, sample.thumbnails)
        answers = mark.marker().mark(sample.embeddings, features, _SLOT)
        np.save(folder / "outputs.npy", answers)
        print(
            f"The first check, which embeds: {timed_check(folder, source, 'embeddings')[0]:.1f} s"
        )
        for kind in get_args(OutputKind):
            for rows in chosen.rows:
                np.save(folder / "outputs.npy", resellers_outputs(answers[:rows], kind))
                seconds, result = timed_check(folder, source, kind)
                slots = [each["slot"] for each in result["traced"]]
                found = f"log10 p {result['log10_p']:.0f}, slots {slots}"
                print(f"{kind}, {rows:,} rows: {seconds:.1f} s ({found})", flush=True)


if __name__ == "__main__":
    main()
