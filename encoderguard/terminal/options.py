"""The arguments and options that several commands take, with their help texts."""

from pathlib import Path
from typing import Annotated

import typer

DATA_HELP = (
    "A folder, glob, zip or tar of images; WebDataset shards; a .npy, .npz, Parquet or IDX file; a "
    "CIFAR, SVHN or STL-10 download; or `sample`. Add #test for a part, and [a:b:step] for a slice."
)
ENCODER_HELP = "A bundle folder or a zip of one, a save_pretrained folder, or hf:OWNER/NAME."

DataArgument = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]
EncoderArgument = Annotated[str, typer.Argument(metavar="ENCODER", help=ENCODER_HELP)]
ModelArgument = Annotated[
    str, typer.Argument(metavar="ENCODER", help=f"{ENCODER_HELP} Or a folder from `classifier`.")
]

Seed = Annotated[int, typer.Option(min=0, help="Fixes the command's randomness.")]
Device = Annotated[
    str, typer.Option(envvar="ENCODERGUARD_DEVICE", help="Where to run: auto, cpu, cuda or cuda:N.")
]
Force = Annotated[bool, typer.Option("--force", help="Overwrite an earlier output.")]
SKIP_UNREADABLE_HELP = "Leave out the images of DATA that cannot be read, and list them."
SkipUnreadable = Annotated[bool, typer.Option("--skip-unreadable", help=SKIP_UNREADABLE_HELP)]
Finish = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="The .pending file of an unfinished run, if it is not with the output."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Key = Annotated[str, typer.Option(envvar="ENCODERGUARD_KEY", help="Your key for the server.")]

Architecture = Annotated[
    str,
    typer.Option(
        "--arch",
        help="The architecture: tiny; resnet18, 34, 50, 101 or 152, with -cifar for the 3×3 stem; "
        "or a timm name.",
    ),
]
InputSize = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=2048,
        help="The side of the network's input, in pixels. By default the architecture's own, "
        "or that of the images if they are smaller.",
    ),
]
Epochs = Annotated[int, typer.Option(min=0, help="Passes over the images.")]
BatchSize = Annotated[int, typer.Option(min=2, help="Images in a training step.")]
LearningRate = Annotated[float, typer.Option(help="The peak learning rate of AdamW.")]
Effort = Annotated[
    float, typer.Option(min=0.01, max=100, help="Multiplies the epochs of every training.")
]
UnusedSeed = Annotated[
    int, typer.Option(min=0, help="Has no effect, since nothing here is random.")
]
