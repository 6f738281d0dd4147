"""The `serve` command, which runs the embedding service."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer.core import TyperCommand
from typing_extensions import override

from encoderguard.api.routes import RemoteFormat
from encoderguard.errors import EncoderGuardError
from encoderguard.terminal import options
from service.model_options import read_models
from service.settings import (
    DEFAULT_CACHE,
    DEFAULT_MODEL,
    DEFAULT_STATE,
    Precision,
    Runtime,
    Settings,
)
from workbench.cli.serve_summary import announce
from workbench.cli.shared_options import Host, Port, Redis, State, server_option

_DEFENCE_HELP = (
    "noise:SHARE, round:DECIMALS, top-k:K, coverage:FILE, coverage-warning:FILE, or your own as "
    "MODULE:OBJECT. For a classifier: random-noise:SHARE, reverse-sigmoid:BETA, top-label, or "
    "on-probabilities:MODULE:OBJECT. Repeat it to stack them, in that order."
)


_ONE_MODEL_OPTIONS = ("encoder", "classifier", "upstream", "registration", "emma", "config")


class ServeCommand(TyperCommand):
    """A command that refuses a second model on its command line, which would replace the first."""

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        counts = Counter(each.name for each in self.make_parser(ctx).parse_args(list(args))[2])
        if repeated := [name for name in _ONE_MODEL_OPTIONS if counts[name] > 1]:
            raise EncoderGuardError(
                f"--{repeated[0]} is given more than once. To serve several models, list them "
                "all in the one file of --config."
            )
        return super().parse_args(ctx, args)


def serve(
    *,
    encoder: Annotated[
        str | None, server_option("encoder", options.ENCODER_HELP, metavar="ENCODER")
    ] = None,
    classifier: Annotated[
        str | None,
        server_option("classifier", "A classifier to serve at /v1/classify.", metavar="DIR"),
    ] = None,
    upstream: Annotated[
        str | None,
        server_option("upstream", "Stand in front of the server at this address.", metavar="URL"),
    ] = None,
    upstream_format: Annotated[
        RemoteFormat | None,
        server_option("upstream-format", "The upstream's format. By default encoderguard."),
    ] = None,
    upstream_model: Annotated[
        str | None, server_option("upstream-model", "The model to ask it for.", metavar="NAME")
    ] = None,
    upstream_key: Annotated[
        str | None, server_option("upstream-key", "Your key for the upstream.", metavar="KEY")
    ] = None,
    upstream_connections: Annotated[
        int | None,
        server_option(
            "upstream-connections", "The most open requests to it. By default 16.", min=1, max=256
        ),
    ] = None,
    config: Annotated[
        Path | None,
        server_option("config", "Serve each [[model]] of this file.", metavar="FILE.toml"),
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
    ] = DEFAULT_MODEL,
    dimensions: Annotated[
        str | None,
        server_option(
            "dimensions", "Shorter embeddings that customers may ask for.", metavar="N,N"
        ),
    ] = None,
    image_host: Annotated[
        list[str] | None,
        server_option(
            "image-host", "Fetch image URLs from this host. Repeat it.", metavar="HOST[:PORT]"
        ),
    ] = None,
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
      encoderguard serve --upstream http://127.0.0.1:7997 --upstream-format infinity
      encoderguard serve --config models.toml
    """
    from service.server import run_service

    given = {
        "name": model_name,
        "encoder": encoder,
        "classifier": classifier,
        "upstream": upstream,
        "upstream_format": upstream_format,
        "upstream_model": upstream_model,
        "upstream_key": upstream_key,
        "upstream_connections": upstream_connections,
        "registration": registration,
        "emma": emma,
        "defence": defence or (),
        "dimensions": dimensions or (),
        "image_host": image_host or (),
        "device": device,
        "precision": precision,
        "calibration": calibration,
        "skip_unreadable": skip_unreadable,
        "engine": engine,
        "fast_jpeg": fast_jpeg,
        "max_batch": max_batch,
    }
    models = read_models(config, given)
    settings = Settings(
        max_images=max_images,
        max_body_bytes=max_body_bytes,
        max_request_pixels=max_request_pixels,
        queue_images=queue_images or max(Settings.queue_images, 4 * max_images),
        queue_bytes=queue_bytes or max(Settings.queue_bytes, 4 * max_body_bytes),
        lease_seconds=lease_seconds,
        drain_seconds=drain_seconds,
    )
    run_service(
        models,
        settings=settings,
        host=host,
        port=port,
        state=state,
        redis=redis,
        cache=cache,
        threads=threads,
        log_level=log_level,
        on_ready=partial(announce, options=models, as_json=as_json),
    )
