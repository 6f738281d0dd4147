"""The `serve` command, which runs the embedding service."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from encoderguard.terminal import options
from encoderguard.terminal.output import show
from service.settings import (
    DEFAULT_CACHE,
    DEFAULT_STATE,
    EngineSettings,
    Precision,
    Runtime,
    Settings,
)
from workbench.cli.shared_options import Host, Port, Redis, State, server_option

if TYPE_CHECKING:
    from service.factory import Offer
    from service.lifecycle import Service

_DEFENCE_HELP = (
    "noise:SHARE, round:DECIMALS, top-k:K, coverage:FILE, coverage-warning:FILE, or your own as "
    "MODULE:OBJECT. For a classifier: random-noise:SHARE, reverse-sigmoid:BETA, top-label, or "
    "on-probabilities:MODULE:OBJECT. Repeat it to stack them, in that order."
)


def serve(
    *,
    encoder: Annotated[
        str | None, server_option("encoder", options.ENCODER_HELP, metavar="ENCODER")
    ] = None,
    classifier: Annotated[
        str | None,
        server_option("classifier", "A classifier to serve at /v1/classify.", metavar="DIR"),
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    registration: Annotated[
        Path | None,
        server_option(
            "registration", "Mark every answer with this file's fingerprint.", metavar="FILE"
        ),
    ] = None,
    emma: Annotated[
        Path | None,
        server_option("emma", "Apply the adapter or matrix that `emma` wrote.", metavar="DIR"),
    ] = None,
    defence: Annotated[
        list[str] | None, server_option("defence", _DEFENCE_HELP, metavar="NAME[:VALUE]")
    ] = None,
    model_name: Annotated[
        str, server_option("model-name", "The model's name, as customers see it.")
    ] = Settings.model_name,
    device: options.Device = "auto",
    precision: Annotated[
        Precision, server_option("precision", "auto is fp16 on CUDA, and fp32 on a CPU.")
    ] = "auto",
    calibration: Annotated[
        str | None,
        server_option("calibration", "For int8: images like your customers'.", metavar="DATA"),
    ] = None,
    skip_unreadable: Annotated[
        bool, server_option("skip-unreadable", options.SKIP_UNREADABLE_HELP)
    ] = False,
    engine: Annotated[
        Runtime, server_option("engine", "auto is ONNX Runtime on a CPU, if it agrees with torch.")
    ] = "auto",
    fast_jpeg: Annotated[
        bool, server_option("fast-jpeg", "Decode large JPEGs at a smaller scale, nearly exactly.")
    ] = False,
    cache: Annotated[
        Path, server_option("cache", "Where exported and int8 models are kept.", metavar="DIR")
    ] = DEFAULT_CACHE,
    threads: Annotated[
        int | None,
        server_option(
            "threads", "Cores to use. By default all, or a container's CPU quota.", min=1, max=1024
        ),
    ] = None,
    max_batch: Annotated[
        int | None,
        server_option(
            "max-batch", "The most images in a batch. By default, a quarter second's work.", min=1
        ),
    ] = None,
    max_images: Annotated[
        int, server_option("max-images", "The most images in one request.", min=1)
    ] = Settings.max_images,
    max_body_bytes: Annotated[
        int, server_option("max-body-bytes", "The most bytes in one request.", min=1024)
    ] = Settings.max_body_bytes,
    max_request_pixels: Annotated[
        int,
        server_option("max-request-pixels", "The most pixels in all images of one request.", min=1),
    ] = Settings.max_request_pixels,
    queue_images: Annotated[
        int | None,
        server_option(
            "queue-images", "The most images in all open requests. By default 8,192.", min=1
        ),
    ] = None,
    queue_bytes: Annotated[
        int | None,
        server_option(
            "queue-bytes", "The most bytes in all open requests. By default 1 GiB.", min=1
        ),
    ] = None,
    lease_seconds: Annotated[
        int, server_option("lease-seconds", "How long a dead replica's reservations last.", min=1)
    ] = Settings.lease_seconds,
    drain_seconds: Annotated[
        int, server_option("drain-seconds", "How long open requests get after SIGTERM.", min=0)
    ] = Settings.drain_seconds,
    log_level: Annotated[
        Literal["info", "warning", "error"], server_option("log-level", "info logs every request.")
    ] = "info",
    as_json: options.AsJson = False,
) -> None:
    """Serve embeddings, and a classifier's probabilities, to accounts with keys and budgets.

    \b
    Example:
      encoderguard serve --encoder hf:timm/resnet18.a1_in1k --port 8000
    """
    from service.server import run_service

    engine_settings = EngineSettings(
        cache.expanduser(),
        device,
        engine,
        precision,
        calibration,
        threads,
        max_batch,
        skip_unreadable,
        fast_jpeg,
    )
    settings = Settings(
        model_name=model_name,
        max_images=max_images,
        max_body_bytes=max_body_bytes,
        max_request_pixels=max_request_pixels,
        queue_images=queue_images or max(Settings.queue_images, 4 * max_images),
        queue_bytes=queue_bytes or max(Settings.queue_bytes, 4 * max_body_bytes),
        lease_seconds=lease_seconds,
        drain_seconds=drain_seconds,
    )
    run_service(
        encoder=encoder,
        classifier=classifier,
        registration=registration,
        emma=emma,
        defences=defence or (),
        engine=engine_settings,
        settings=settings,
        host=host,
        port=port,
        state=state,
        redis=redis,
        log_level=log_level,
        on_ready=partial(_announce, as_json=as_json),
    )


def _announce(url: str, service: "Service", offer: "Offer", *, as_json: bool) -> None:
    """Print the service's address, engine and protections, and warn of gaps in them."""
    from service.stages.defences.catalogue import defences_for_route

    ledger = service.billing.ledger
    accounts = ledger.accounts() if offer.mark or offer.classifier else []
    engine, revision = service.engine, service.model.revision
    lines = [
        f"Serving {offer.encoder or offer.classifier} on {url}",
        f"Engine: {engine.runtime}, {engine.precision}, on {engine.device}. Revision: {revision}.",
    ]
    if cost := engine.cost:
        lines.append(
            f"Cosine to fp32 on {cost.images} held-out calibration images: "
            f"mean {cost.mean_cosine:.4f}, least {cost.least_cosine:.4f}."
        )
    if slots := offer.mark and offer.mark.slots:
        marked = "embedding" if offer.classifier else "answer"
        lines.append(
            f"Every {marked} is marked. {len(accounts):,} account(s), and {slots:,} slots."
        )
        if sum(grant.slot < slots for grant in ledger.slot_grants()) >= slots:
            lines.append(
                "Every slot is taken. To trace other accounts, register with more --slots."
            )
    defences = defences_for_route(offer.defences, "embeddings")
    if offer.adapter:
        defences.insert(0, "emma")
    if defences:
        scope = " of embeddings" if offer.classifier else ""
        lines.append(f"Defences{scope}, for all but exempt accounts: {', '.join(defences)}.")
    classifier_defences = defences_for_route(offer.defences, "classify")
    if offer.transition:
        classifier_defences.insert(0, "emma")
    if classes := service.model.classes:
        listed = ", ".join(classifier_defences)
        defended = f"Defences: {listed}." if listed else "It has no defence."
        lines.append(f"/v1/classify answers with {len(classes):,} classes. {defended}")
    if classifier_defences and (
        unlimited := sum(not (a.route or a.revoked or a.exempt) for a in accounts)
    ):
        lines.append(
            f"{unlimited:,} account(s) may also buy embeddings, which give the classifier away. "
            "Limit them with `keys route`."
        )
    fields = {
        "url": url,
        "engine": engine.runtime,
        "precision": engine.precision,
        "device": engine.device,
        "revision": revision,
        "cost": cost and asdict(cost),
        "slots": slots,
        "defences": defences,
        "classes": classes,
        "classifier_defences": classifier_defences,
    }
    show(fields, lines, as_json=as_json)
