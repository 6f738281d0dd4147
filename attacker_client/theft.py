"""A whole theft: buy answers, train a copy, and save it."""

from dataclasses import dataclass
from pathlib import Path

from attacker_client.answer_store import AnswerStore
from attacker_client.attacks import find_attack
from attacker_client.querying import buy_answers, choose_queries
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.devices import resolve_device
from encoderguard.encoders.architectures import new_spec
from encoderguard.encoders.bundle import check_bundle_output, save_bundle
from encoderguard.files import exclusive_use
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress
from encoderguard.training.checkpoint import Checkpoint
from encoderguard.training.distillation import train_copy
from encoderguard.training.loop import Schedule


@dataclass(frozen=True)
class Theft:
    out: str
    identity: str
    attack: str
    queries: int
    """The distinct images that the copy was trained on, each charged once."""
    new_queries: int
    cut_off: bool


def steal(
    client: EmbeddingsClient,
    images: ImageSet,
    out: Path,
    *,
    budget: int,
    attack: str,
    architecture: str,
    input_size: int | None,
    schedule: Schedule,
    seed: int,
    device: str,
    force: bool,
    progress: Progress,
) -> Theft:
    """`force` replaces a finished copy. Answers that were paid for are always kept."""
    # All that can be refused is refused before anything is paid.
    loss, target = find_attack(attack), resolve_device(device)
    check_bundle_output(out, force=force)
    model = client.model()
    queries = choose_queries(images, budget, model, progress)
    backbone = new_spec(architecture, ImageSet.from_array(queries.pixels), input_size)

    with exclusive_use(out, "run"):
        haul = buy_answers(client, model, queries, AnswerStore(out / "answers", model), progress)
        # A top-up changes the answers, and a checkpoint that no command could resume must yield.
        checkpoint = Checkpoint.in_folder(out, force=force or haul.bought > 0)
        copy = train_copy(
            haul.images,
            haul.answers,
            backbone,
            loss,
            schedule,
            seed=seed,
            device=target,
            checkpoint=checkpoint,
            progress=progress,
        )
        save_bundle(copy, out, force=True)
        checkpoint.discard()
    return Theft(str(out), copy.identity, attack, len(haul.answers), haul.bought, haul.cut_off)
