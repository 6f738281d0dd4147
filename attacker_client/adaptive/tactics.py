"""The thief's options against a defence or a mark. This file imports nothing heavy."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from encoderguard.errors import EncoderGuardError

DEFAULT_ATTACK = "principal"

Comparison = Literal["average", "drop", "regress"]
Alignment = Literal["rotation", "regression"]


@dataclass(frozen=True)
class Tactics:
    """What a thief does against a defence, whichever attack it uses. The defaults do nothing.

    The answers pass through the tactics in this order: `repeats`, `average_views`,
    `compare_accounts`, `discard_noisy`, `regress_pixels`, `regress_curves`, `cse`, `drop`, `keep`,
    `whiten`, `teacher_share` and `stolen_share`.
    """

    views: int = 1
    """The number of views to send of each image: the image itself, and then crops of it."""
    repeats: int = 1
    """The number of times to send each view. The answers to its repeats are averaged."""
    jitter: int = 2
    """The most by which a repeat changes a pixel value, on the scale from 0 to 255."""
    discard_noisy: bool = False
    """Whether to leave out answers that are unlike the first ones."""
    drop: int = 0
    """The number of the answers' largest principal directions to remove."""
    whiten: bool = False
    """Whether to whiten the answers, after any directions are removed."""
    keep: int | None = None
    """The number of principal directions to keep after the dropped ones, or None for all."""
    _: KW_ONLY
    average_views: bool = False
    """Whether each image is trained on the mean answer to its `views`, and the crops not at all."""
    compare_accounts: Comparison | None = None
    """What to do after every account has bought every image, or None to share the images out.

    Each choice averages the accounts' answers. "drop" also removes the directions in which they
    differ, and "regress" what the differences predict. The budget counts each account's queries.
    """
    max_differences: int | None = None
    """How many of the differences' largest directions to drop or regress on, or None for all."""
    regress_pixels: int | None = None
    """Remove what pixel features predict of the answers, sparing this many leading axes.

    0 spares none, and None leaves the tactic out.
    """
    regress_curves: int | None = None
    """Remove from the later principal components what this many leading ones predict of them."""
    teacher: str | None = None
    """A public ENCODER, which `cse`, `teacher_share` and `stolen_share` need."""
    cse: int = 0
    """The number of singular vectors that CSE (Shetty et al., 2024) removes."""
    teacher_share: float = 0
    """The weight, from 0 to 1, of the teacher's aligned embedding in each answer."""
    stolen_share: float = 1
    """The share of the training images whose answers are bought. The teacher labels the others.

    The others follow the bought images in the thief's data, and cost nothing of the budget.
    """
    align: Alignment | None = None
    """How the teacher's embeddings are mapped to the answers' space. None means "rotation"."""

    def __post_init__(self) -> None:
        if not 0 <= self.teacher_share <= 1:
            raise EncoderGuardError(f"--teacher-share is from 0 to 1, not {self.teacher_share}.")
        if not 0 < self.stolen_share <= 1:
            raise EncoderGuardError(
                f"--stolen-share is above 0 and at most 1, not {self.stolen_share}."
            )
        has_teacher, mixes = self.teacher is not None, self.mixes_with_teacher
        teaches = self.cse or mixes
        uses_differences = self.compare_accounts in ("drop", "regress")
        for option, is_given, is_used, needed in (
            ("--average-views", self.average_views, self.views > 1, "--views 2 or more"),
            (
                "--max-differences",
                self.max_differences,
                uses_differences,
                "--compare-accounts drop or regress",
            ),
            ("--cse", self.cse, has_teacher, "--teacher"),
            ("--teacher-share", self.teacher_share, has_teacher, "--teacher"),
            ("--stolen-share", self.stolen_share < 1, has_teacher, "--teacher"),
            ("--teacher", has_teacher, teaches, "--cse, --teacher-share or --stolen-share"),
            ("--align", self.align, mixes, "--teacher-share or --stolen-share"),
        ):
            if is_given and not is_used:
                raise EncoderGuardError(f"{option} does nothing by itself. Add {needed}.")

    @property
    def mixes_with_teacher(self) -> bool:
        """Whether the teacher's embeddings enter the copy's targets."""
        return self.teacher_share > 0 or self.stolen_share < 1

    @property
    def options_for_embeddings(self) -> list[str]:
        """The options in use that make sense for embeddings, and not for probabilities."""
        options = {
            "--discard-noisy": self.discard_noisy,
            "--drop-directions": self.drop,
            "--keep-directions": self.keep,
            "--whiten": self.whiten,
            "--compare-accounts drop": self.compare_accounts == "drop",
            "--compare-accounts regress": self.compare_accounts == "regress",
            "--regress-pixels": self.regress_pixels is not None,
            "--regress-curves": self.regress_curves,
            "--teacher": self.teacher is not None,
        }
        return [option for option, is_given in options.items() if is_given]

    def queries_per_image(self, accounts: int) -> int:
        """Return how many queries one image takes, for a thief with this many accounts."""
        return self.views * self.repeats * (accounts if self.compare_accounts else 1)

    def images_within(self, budget: int, accounts: int) -> int:
        """Return how many images `budget` queries pay for, and refuse fewer than two."""
        queries = self.queries_per_image(accounts)
        if budget // queries < 2:
            raise EncoderGuardError(
                f"Each image takes {queries} queries, so --budget {budget} buys fewer than two "
                "images. Raise it, or use fewer --views, --repeats or accounts to compare."
            )
        return budget // queries

    def answers_to(self, images: int) -> int:
        """Return how many answers to this many images are left once they are averaged."""
        return images if self.average_views else images * self.views

    def unbought_images(self, answers: int) -> int:
        """Return how many images the teacher labels beside this many bought answers."""
        return round(answers / self.stolen_share) - answers

    def require_directions_left(self, dimension: int | None, images: int) -> None:
        """Refuse an option that names all of the directions of the answers to `images` images.

        `dimension` is None if the answers' length is not yet known.
        """
        directions = self.answers_to(images) - 1
        directions = min(dimension or directions, directions)
        for option, count, effect in (
            ("--drop-directions", self.drop, "leaves nothing"),
            ("--cse", self.cse, "leaves nothing"),
            ("--regress-pixels", self.regress_pixels, "spares all"),
            ("--regress-curves", self.regress_curves, "spares all"),
        ):
            if count and count >= directions:
                raise EncoderGuardError(
                    f"{option} {count} {effect} of the answers, which vary in at most "
                    f"{directions} directions. Lower it."
                )
