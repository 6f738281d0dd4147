"""The two jobs that give no verdict: comparing encoders, and inference on a caller's split."""

from collections.abc import Iterator

from arbitrator.context import Context
from arbitrator.dataset_inference.inference import infer
from arbitrator.dataset_inference.observation import Embedder
from arbitrator.dataset_inference.outcomes import Inference
from arbitrator.schemas import ComparisonRequest, InferenceRequest
from encoderguard.progress import Progress
from encoderguard.similarity.comparison import compare
from encoderguard.similarity.scores import Similarity


def run_comparison(context: Context, request: ComparisonRequest, progress: Progress) -> Similarity:
    """Score the similarity of two uploaded encoders on an uploaded dataset."""
    with (
        context.uploads.encoder(request.first, "The first encoder") as first,
        context.uploads.encoder(request.second, "The second encoder") as second,
    ):
        images = context.uploads.images(request.dataset)
        return compare(first, second, images, seed=request.seed, progress=progress)


def run_inference(context: Context, request: InferenceRequest, progress: Progress) -> Inference:
    """Run dataset inference on an uploaded suspect and two uploaded datasets."""

    def references_one_at_a_time() -> Iterator[Embedder]:
        for upload_id in request.references:
            with context.uploads.encoder(upload_id, "A reference") as reference:
                yield reference

    with context.uploads.encoder(request.suspect, "The suspect") as suspect:
        return infer(
            suspect,
            context.uploads.images(request.members),
            context.uploads.images(request.held_out),
            request.settings,
            references=references_one_at_a_time() if request.references else None,
            seed=request.seed,
            device=context.device,
            progress=progress,
        )
