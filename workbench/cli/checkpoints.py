"""`import`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import encoderguard
from encoderguard.errors import EncoderGuardError
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress


def _count(text: str, least: int = 1) -> Any:
    return typer.Option(min=least, max=2048, metavar="N", help=text)


def _name(text: str) -> Any:
    return typer.Option(metavar="NAME", help=text)


def _switch(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


def import_(
    checkpoint: Annotated[
        str,
        typer.Argument(
            metavar="CHECKPOINT",
            help="A PyTorch, safetensors or ONNX file, a save_pretrained folder, or hf:OWNER/NAME.",
        ),
    ],
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The bundle to write.")],
    check: Annotated[
        str | None, typer.Option(metavar="DATA", help="Images to check it on, and find flags by.")
    ] = None,
    expect: Annotated[
        Path | None, typer.Option(metavar="FILE.npy", help="Your own code's embeddings of those.")
    ] = None,
    arch: Annotated[str | None, _name("A timm name. ResNets and ViTs need none.")] = None,
    prefix: Annotated[str | None, _name("Which of several backbones, such as student.")] = None,
    input_size: Annotated[int | None, _count("The side of the square that it takes.")] = None,
    pool: Annotated[str | None, _name("For a ViT: cls, avg or cls+avg.")] = None,
    normalisation: Annotated[
        str | None,
        _name("imagenet, none, half, cifar10, cifar10-narrow, cifar100, clip, or MEAN/STD."),
    ] = None,
    resize: Annotated[int | None, _count("The shorter side, before the centre is cropped.")] = None,
    squash: Annotated[bool | None, _switch("Scale both sides to --resize.")] = None,
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None,
    crop_rounding: Annotated[
        Literal["nearest", "down"] | None, typer.Option(help="torchvision's, or transformers'.")
    ] = None,
    stem_padding: Annotated[int | None, _count("Of a ResNet's first convolution.", 0)] = None,
    max_pool: Annotated[bool | None, _switch("Whether a ResNet's stem has one.")] = None,
    depth: Annotated[int | None, _count("A ViT's blocks.")] = None,
    attention_heads: Annotated[int | None, _count("In each of those.")] = None,
    position_scaling: Annotated[
        Literal["offset", "antialiased", "plain"] | None,
        typer.Option(help="For another input size: as Meta, timm or transformers does it."),
    ] = None,
    head: Annotated[str | None, _name("Modules after the backbone, with commas, or none.")] = None,
    head_activation: Literal["relu", "gelu", "silu", "tanh", "none"] | None = None,
    unit_length: Annotated[bool | None, _switch("Scale each embedding to length one.")] = None,
    onnx_output: Annotated[str | None, _name("Which of an ONNX model's outputs.")] = None,
    seed: options.UnusedSeed = 0,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Turn a checkpoint into a bundle, without running any code in it.

    It asks for the flags that the file cannot settle. With --check it finds them itself, and
    writes the bundle only if that matches your embeddings.

    \b
    Example:
      encoderguard import moco.pth.tar --out encoder --normalisation imagenet
      encoderguard import finetuned.pt --out encoder --check photos --expect mine.npy
    """
    from encoderguard.encoders.bundle import check_bundle_output
    from encoderguard.importers.choices import Choices
    from encoderguard.importers.importer import import_checkpoint
    from encoderguard.importers.verification import Expectation
    from encoderguard.similarity.embedding_files import load_embeddings

    if (check is None) != (expect is None):
        raise EncoderGuardError("--check DATA and --expect FILE.npy go together. Give both.")
    check_bundle_output(out, force=force)
    choices = Choices(
        arch=arch,
        prefix=prefix,
        input_size=input_size,
        pool=pool,
        normalisation=normalisation,
        resize=resize,
        squash=squash,
        interpolation=interpolation,
        crop_rounding=crop_rounding,
        stem_padding=stem_padding,
        max_pool=max_pool,
        depth=depth,
        attention_heads=attention_heads,
        position_scaling=position_scaling,
        head=head,
        head_activation=head_activation,
        unit_length=unit_length,
        onnx_output=onnx_output,
    )
    expectation = None
    if check is not None and expect is not None:
        expectation = Expectation(encoderguard.load_images(check), load_embeddings(expect))
    with showing_progress() as progress:
        imported = import_checkpoint(checkpoint, choices, expectation, progress)
    encoder, agreement = imported.encoder, imported.agreement
    encoderguard.save_bundle(encoder, out, force=True)

    lines = [f"{subject.capitalize()}: {found}" for subject, found in imported.findings.items()]
    if imported.settled:
        lines.append(f"{'Found' if agreement else 'Assumed'}: {' '.join(imported.settled)}")
    if agreement:
        lines.append(
            f"Cosine to your {agreement.images:,} embeddings: "
            f"mean {agreement.mean_cosine:.6f}, least {agreement.least_cosine:.6f}"
        )
    else:
        lines.append("Not checked. --check DATA --expect FILE.npy compares it with your own code.")
    fields = {
        "out": str(out),
        "identity": encoder.identity,
        "dimension": encoder.spec.dimension,
        "detected": imported.findings,
        "settled": imported.settled,
        "check": agreement and asdict(agreement),
    }
    show(fields, [*lines, f"Wrote dimension {encoder.spec.dimension}: {out}"], as_json=as_json)
