"""The `import` command, which turns a checkpoint into a bundle."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from encoderguard.errors import EncoderGuardError
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress


def _count_option(text: str, minimum: int = 1) -> Any:
    return typer.Option(min=minimum, max=2048, metavar="N", help=text)


def _name_option(text: str) -> Any:
    return typer.Option(metavar="NAME", help=text)


def _switch_option(text: str) -> Any:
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
        str | None,
        typer.Option(metavar="DATA", help="Images to check the bundle on, and find flags by."),
    ] = None,
    expect: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npy", help="Your own code's embeddings of the --check images."),
    ] = None,
    arch: Annotated[
        str | None, _name_option("The architecture, by its timm name. ResNets and ViTs need none.")
    ] = None,
    prefix: Annotated[
        str | None, _name_option("The backbone to take, if there are several, such as student.")
    ] = None,
    input_size: Annotated[
        int | None, _count_option("The side of the square input, in pixels.")
    ] = None,
    pool: Annotated[
        str | None, _name_option("How a ViT's tokens are pooled: cls, avg or cls+avg.")
    ] = None,
    normalisation: Annotated[
        str | None,
        _name_option(
            "Pixel normalisation: imagenet, none, half, "
            "cifar10, cifar10-narrow, cifar100, clip, 0-255, or MEAN/STD."
        ),
    ] = None,
    resize: Annotated[
        int | None, _count_option("The shorter side in pixels, before the centre is cropped.")
    ] = None,
    squash: Annotated[bool | None, _switch_option("Scale both sides to --resize.")] = None,
    interpolation: Annotated[
        Literal["nearest", "bilinear", "bicubic", "lanczos", "torch-bilinear", "torch-bicubic"]
        | None,
        typer.Option(help="The filter that resizes images: Pillow's, or torch's."),
    ] = None,
    crop_rounding: Annotated[
        Literal["nearest", "down"] | None,
        typer.Option(help="For an odd margin: nearest as torchvision, down as transformers."),
    ] = None,
    stem_padding: Annotated[
        int | None, _count_option("The padding of a ResNet's first convolution.", 0)
    ] = None,
    max_pool: Annotated[
        bool | None, _switch_option("Whether a ResNet's stem has a max-pool.")
    ] = None,
    depth: Annotated[int | None, _count_option("The number of a ViT's blocks.")] = None,
    attention_heads: Annotated[
        int | None, _count_option("The attention heads in each of a ViT's blocks.")
    ] = None,
    position_scaling: Annotated[
        Literal["offset", "antialiased", "plain"] | None,
        typer.Option(help="How a ViT's positions are resized: as Meta, timm or transformers do."),
    ] = None,
    head: Annotated[
        str | None, _name_option("The modules after the backbone, with commas, or none.")
    ] = None,
    head_activation: Annotated[
        Literal["relu", "gelu", "silu", "tanh", "none"] | None,
        typer.Option(help="The activation between the layers of --head."),
    ] = None,
    unit_length: Annotated[
        bool | None, _switch_option("Scale each embedding to length one.")
    ] = None,
    onnx_output: Annotated[
        str | None, _name_option("The output of an ONNX model that holds the embeddings.")
    ] = None,
    feature_axis: Annotated[
        Literal["first", "last"] | None,
        typer.Option(help="Where an ONNX output has its features: first in N×d×T, last in N×T×d."),
    ] = None,
    leading_tokens: Annotated[
        int | None,
        _count_option("An ONNX output's class and register tokens, which --pool avg skips.", 0),
    ] = None,
    seed: options.UnusedSeed = 0,
    skip_unreadable: options.SkipUnreadable = False,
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
    from encoderguard.importers.choices import Choices
    from workbench.operations.conversion import import_encoder

    if (check is None) != (expect is None):
        raise EncoderGuardError("--check DATA and --expect FILE.npy go together. Give both.")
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
        feature_axis=feature_axis,
        leading_tokens=leading_tokens,
    )
    expectation = None if check is None or expect is None else (check, expect)
    with run_with_progress(force=force, skip_unreadable=skip_unreadable) as run:
        imported = import_encoder(checkpoint, out, choices, check=expectation, run=run)
    encoder, agreement = imported.encoder, imported.agreement
    lines = [f"{subject.capitalize()}: {found}" for subject, found in imported.findings.items()]
    if imported.inferred_flags:
        lines.append(f"{'Found' if agreement else 'Assumed'}: {' '.join(imported.inferred_flags)}")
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
        "settled": imported.inferred_flags,
        "check": agreement and asdict(agreement),
    }
    show(fields, [*lines, f"Wrote dimension {encoder.spec.dimension}: {out}"], as_json=as_json)
