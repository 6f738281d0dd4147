"""Options for the settings of dataset inference."""

from typing import Annotated

import typer

from arbitrator.dataset_inference.outcomes import (
    MAX_REFERENCE_EPOCHS,
    MAX_REFERENCES,
    MAX_VIEWS,
    Settings,
)

DEFAULTS = Settings()

Views = Annotated[int, typer.Option(min=2, max=MAX_VIEWS, help="Augmented views of each image.")]
ReferenceCount = Annotated[
    int,
    typer.Option(
        "--reference-count", min=0, max=MAX_REFERENCES, help="Reference encoders to train."
    ),
]
ReferenceEpochs = Annotated[
    int, typer.Option(min=1, max=MAX_REFERENCE_EPOCHS, help="Epochs for each reference.")
]
