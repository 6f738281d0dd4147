"""What `serve` prints once it is ready: its address, and each model's engine and protections."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from encoderguard.terminal.output import show
from service.model_options import ModelOptions

if TYPE_CHECKING:
    from service.ledger.interface import Ledger
    from service.lifecycle import Service
    from service.served_model import ServedModel

_Summary = tuple[dict[str, Any], list[str]]


def announce(
    url: str, service: "Service", *, options: Sequence[ModelOptions], as_json: bool
) -> None:
    """Print the service's address and models. The JSON also has the first model's fields on top."""
    described, lines = [], []
    for model, given in zip(service.models, options, strict=True):
        source = model.upstream.name if model.upstream else given.encoder or given.classifier
        name = f" as {model.card.id!r}" if len(options) > 1 else ""
        engine_fields, engine_lines = _describe_engine(model)
        fields, protection_lines = _describe_protections(model, service.billing.ledger)
        described.append({"name": model.card.id} | engine_fields | fields)
        lines += [f"Serving {source}{name} on {url}", *engine_lines, *protection_lines]
    show({"url": url, **described[0], "models": described}, lines, as_json=as_json)


def _describe_engine(model: "ServedModel") -> _Summary:
    from service.engines.engine import Engine

    engine, card = model.image_pipelines["embeddings"].engine, model.card
    local = engine if isinstance(engine, Engine) else None
    kind = f"{local.runtime}, {local.precision}, on {local.device}" if local else "the upstream"
    lines = [f"Engine: {kind}. Revision: {card.revision}."]
    if cost := local and local.cost:
        lines.append(
            f"Cosine to fp32 on {cost.images} held-out calibration images: "
            f"mean {cost.mean_cosine:.4f}, least {cost.least_cosine:.4f}."
        )
    if card.embeds_text:
        lines.append("Texts are embedded too. Their answers get no mark and no defence.")
    fields = {
        "engine": engine.runtime,
        "precision": local and local.precision,
        "device": local and local.device,
        "revision": card.revision,
        "cost": cost and asdict(cost),
        "embeds_text": bool(card.embeds_text),
    }
    return fields, lines


def _describe_protections(model: "ServedModel", ledger: "Ledger") -> _Summary:
    """Describe a model's mark and defences, and warn of gaps in them."""
    from service.stages.defences.catalogue import defences_for_route

    offer, classes, lines = model.offer, model.card.classes, []
    accounts = ledger.accounts() if offer.mark or classes else []
    if slots := offer.mark and offer.mark.slots:
        marked = "image's answer" if model.card.embeds_text else "answer"
        is_all = not classes or "classify" in model.marked_routes
        lines.append(
            f"Every {marked if is_all else 'embedding'} is marked. "
            f"{len(accounts):,} account(s), and {slots:,} slots."
        )
        if sum(grant.slot < slots for grant in ledger.slot_grants()) >= slots:
            lines.append(
                "Every slot is taken. To trace other accounts, register with more --slots."
            )
    defences = ["emma"] * bool(offer.adapter) + defences_for_route(offer.defences, "embeddings")
    if defences:
        scope = " of embeddings" if classes else ""
        lines.append(f"Defences{scope}, for all but exempt accounts: {', '.join(defences)}.")
    on_classes = ["emma"] * bool(offer.transition) + defences_for_route(offer.defences, "classify")
    if classes:
        defended = f"Defences: {', '.join(on_classes)}." if on_classes else "It has no defence."
        lines.append(f"/v1/classify answers with {len(classes):,} classes. {defended}")
        if offer.mark:
            lines.append(_describe_mark_on_probabilities(model))
    if on_classes and (unlimited := sum(not (a.route or a.revoked or a.exempt) for a in accounts)):
        lines.append(
            f"{unlimited:,} account(s) may also buy embeddings, which give the classifier away. "
            "Limit them with `keys route`."
        )
    fields = {
        "slots": slots,
        "defences": defences,
        "classes": classes,
        "classifier_defences": on_classes,
        "marked_routes": sorted(model.marked_routes),
    }
    return fields, lines


def _describe_mark_on_probabilities(model: "ServedModel") -> str:
    if "classify" in model.marked_routes:
        return "Its head reads the marked embedding, so its probabilities carry the mark."
    if model.image_pipelines["classify"] is not model.image_pipelines["embeddings"]:
        return (
            "Its probabilities carry no mark, since its encoder is not the registered one. "
            "To mark them, register the classifier, and serve it without --encoder."
        )
    return (
        "Its probabilities carry no mark, since the registration has the first version of the "
        "mark. To mark them, register again."
    )
