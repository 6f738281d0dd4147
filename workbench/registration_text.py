"""What a registration costs and what it can prove, as an owner reads it."""

from arbitrator.wire import Registration
from encoderguard.fingerprint.terms import NEIGHBOURS, Cost

_FEW_IMAGES = 1000


def describe_cost(cost: Cost) -> list[str]:
    lines = [
        f"Marked against clean answers, among {cost.images:,} of your images: "
        f"mean cosine {cost.cosine:.4f}, recall@{NEIGHBOURS} {cost.recall:.3f}."
    ]
    if cost.clean_probe is not None and cost.marked_probe is not None:
        lines.append(
            f"Linear probe: {cost.clean_probe:.1f}% clean, {cost.marked_probe:.1f}% marked "
            f"({cost.marked_probe - cost.clean_probe:+z.1f} points)."
        )
    if cost.images < _FEW_IMAGES:
        lines.append("So few images give a rough cost, and mostly a weak mark. Give thousands.")
    return lines


def what_it_proves(registration: Registration) -> list[str]:
    lines = ["It can show that a suspect is this very encoder, even shuffled or rescaled."]
    if terms := registration.fingerprint:
        lines.append(
            "It can convict a copy of the answers served with it, and name which of the first "
            f"{terms.slots:,} accounts bought them."
        )
    if registration.enrolment:
        lines.append(
            "It can convict leaked weights, and copies of unmarked answers that inherit what the "
            "encoder memorised. That takes thousands of queries, and names no account."
        )
    else:
        lines.append(
            "It cannot convict leaked weights or a copy of unmarked answers: that takes an "
            "enrolment from before training."
        )
    if registration.members:
        lines.append("Your own split is unverified, and gives supporting evidence only.")
    return lines
