"""Making a bundle from existing weights: importing a checkpoint, or laundering an encoder."""

from pathlib import Path

from attacker_client.laundering.recipe import Recipe, launder
from encoderguard.encoders.bundle import check_bundle_output, save_bundle
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.images.loader import load_images
from encoderguard.importers.choices import Choices
from encoderguard.importers.importer import ImportResult, import_checkpoint
from encoderguard.importers.verification import Expectation
from encoderguard.run_options import RunOptions
from encoderguard.similarity.embedding_files import load_embeddings


def import_encoder(
    checkpoint: str,
    out: Path,
    choices: Choices,
    *,
    check: tuple[str, Path] | None = None,
    run: RunOptions,
) -> ImportResult:
    """Convert a checkpoint into the bundle `out`.

    `check` is some images, and a `.npy` file of the embeddings that the bundle must give for them.
    """
    check_bundle_output(out, force=run.force)
    expectation = None
    if check:
        images = load_images(check[0], skip_unreadable=run.skip_unreadable)
        expectation = Expectation(images, load_embeddings(check[1]))
    imported = import_checkpoint(checkpoint, choices, expectation, run.progress)
    save_bundle(imported.encoder, out, force=True)
    return imported


def launder_encoder(encoder: str | Path, out: Path, recipe: Recipe, *, run: RunOptions) -> Encoder:
    """Disguise an encoder as a thief would, and save the result as the bundle `out`."""
    laundered = launder(load_encoder(encoder, device=run.device), recipe, run.seed, run.progress)
    save_bundle(laundered, out, force=run.force)
    return laundered
