"""The `steal` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress


def steal(
    *,
    url: Annotated[str, typer.Option(help="The embedding service.")],
    key: options.Key,
    queries: Annotated[str, typer.Option(metavar="DATA", help=options.DATA_HELP)],
    budget: Annotated[int, typer.Option(min=2, help="The most images to send.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the copy and the paid answers.")],
    attack: Annotated[str, typer.Option(help="mse or infonce.")] = "mse",
    architecture: options.Architecture = "tiny",
    input_size: options.InputSize = None,
    epochs: options.Epochs = 30,
    batch_size: options.BatchSize = 128,
    learning_rate: options.LearningRate = 0.01,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Copy an encoder through its API. Only for services that you own or may test.

    Run it again with the same --out to resume. No image is paid for twice.

    \b
    Example:
      encoderguard steal --url http://127.0.0.1:8000 --key $KEY \\
        --queries sample --budget 2000 --out copy
    """
    from attacker_client import theft
    from encoderguard.api.embeddings_client import EmbeddingsClient
    from encoderguard.images.loading import load_images
    from encoderguard.training.loop import Schedule

    with EmbeddingsClient(url, key) as client, showing_progress() as progress:
        result = theft.steal(
            client,
            load_images(queries),
            out,
            budget=budget,
            attack=attack,
            architecture=architecture,
            input_size=input_size,
            schedule=Schedule(epochs, batch_size, learning_rate),
            seed=seed,
            device=device,
            force=force,
            progress=progress,
        )
    text = f"Trained a copy on {result.queries:,} answers ({result.new_queries:,} new): {out}"
    show(asdict(result), text, as_json=as_json)
