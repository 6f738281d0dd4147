"""What a new registration costs and can prove, as text for a terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from encoderguard.fingerprint.settings import NEIGHBOURS, MarkCost
from encoderguard.reports.wording import counted

if TYPE_CHECKING:
    from encoderguard.fingerprint.basis import Basis
    from encoderguard.fingerprint.outlook import Outlook
    from workbench.operations.registration_file import RegistrationFile

_FEW_IMAGES = 1000
_FEW_TEXTS = 100

_OF_VECTORS = {
    "likely": "It should expose a reseller who passes on your answers unchanged.",
    "uncertain": "At this level it may miss even a reseller who passes on your answers unchanged.",
}
_OF_SEARCH = {
    "likely": "It should expose a search that runs on your answers.",
    "uncertain": "It may miss a search that runs on your answers.",
    "unlikely": "It is unlikely to expose a search that runs on your answers.",
}
_OF_COPY = {
    "likely": "It should convict a copy trained on thousands of answers to images like yours",
    "uncertain": "It is weak, and may miss a copy that was trained on your answers",
    "unlikely": "It is very weak, and unlikely to convict a copy that was trained on your answers",
}


def describe_registration(registration: "RegistrationFile") -> Iterator[str]:
    """Yield sentences on a new registration's mark, its cost, and what a claim on it can show."""
    if registration.mark and registration.cost:
        yield _describe_mark(registration.mark.basis)
        yield from _describe_cost(registration.cost)
    if registration.answers_only:
        yield (
            "Only answers were committed, and no weights. So this registration can never show "
            "that a suspect is your model itself."
        )
    else:
        yield "This registration can show that a suspect is the encoder, even shuffled or rescaled."
    if registration.mark and registration.outlook:
        yield from _describe_outlook(registration.outlook, registration.mark.slots)
        yield from _describe_escapes(registration, registration.mark.basis)
    elif registration.answers_only:
        yield "Without a fingerprint as well, it can convict no suspect at all."
    if registration.enrolment:
        yield (
            "It may convict leaked weights, and copies of thousands of unmarked answers, but only "
            "if the encoder memorised its training images. That names no account, and the test is "
            "weak unless thousands of images were enrolled."
        )
    else:
        yield (
            "It cannot convict leaked weights or a copy of unmarked answers: that takes an "
            "enrolment from before training."
        )
    if registration.members:
        yield "Your own split is unverified, and gives supporting evidence only."


def _describe_mark(basis: "Basis") -> str:
    if basis.needs_images:
        source = "each image's pixels as well as its embedding, so marking needs the images"
    else:
        source = "the embedding alone, so marking needs no image"
    return f"The mark is of version {basis.format_version}. It depends on {source}."


def _describe_cost(cost: MarkCost) -> Iterator[str]:
    yield (
        f"Marked against clean answers, among {cost.images:,} of your images: "
        f"mean cosine {cost.cosine:.4f}, recall@{NEIGHBOURS} {cost.recall:.3f}."
    )
    if cost.text_recall is not None and cost.texts:
        yield (
            f"Search by {cost.texts:,} of your texts, which carry no mark: "
            f"recall@{NEIGHBOURS} {cost.text_recall:.3f}."
        )
        if cost.texts < _FEW_TEXTS:
            yield "So few texts give a rough recall, and mostly a weak mark. Give hundreds."
    if cost.clean_probe is not None and cost.marked_probe is not None:
        yield (
            f"Linear probe: {cost.clean_probe:.1f}% clean, {cost.marked_probe:.1f}% marked "
            f"({cost.marked_probe - cost.clean_probe:+z.1f} points)."
        )
    if cost.images < _FEW_IMAGES:
        yield "So few images give only a rough cost."


def _describe_outlook(outlook: "Outlook", slots: int) -> Iterator[str]:
    yield (
        f"The mark's strength is {outlook.relative_strength:.2%} of the answers' spread, and it "
        f"rests on {counted(outlook.images, 'image')}. By measurements of such marks:"
    )
    yield f"  {_OF_VECTORS[outlook.resold_vectors]}"
    yield f"  {_OF_SEARCH[outlook.resold_search]}"
    copy = _OF_COPY[outlook.trained_copy]
    if outlook.account_of_copy == "likely":
        yield f"  {copy}, and name which of the first {slots:,} accounts bought them."
        return
    yield f"  {copy}{', but may not name the account' if outlook.trained_copy == 'likely' else ''}."
    if outlook.images_needed:
        remedy = f"{outlook.images_needed:,} images or more, like your customers'"
    else:
        remedy = "a lower --min-recall or --min-cosine, or a higher --level"
    yield f"To convict and trace copies, register again before you serve, with {remedy}."


def _describe_escapes(registration: "RegistrationFile", basis: "Basis") -> Iterator[str]:
    """Yield the ways in which a copy escapes even a strong mark, unless this one is very weak."""
    if registration.outlook and registration.outlook.trained_copy == "unlikely":
        return
    if basis.needs_images:
        yield "A thief who whitens its copy's output can escape."
    else:
        yield "A thief who whitens its copy's output escapes a mark of the embedding alone."
    if registration.adapter:
        yield "A copy that the adapter has spoilt may not have learnt the mark."
    if shadows := registration.shadows:
        yield (
            f"A claim also reads a suspect against {counted(len(shadows), 'shadow backbone')}, "
            "which helps with a copy that was built on one of them."
        )
