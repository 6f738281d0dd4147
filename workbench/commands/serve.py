"""`serve`."""

from typing import Annotated

import typer

import encoderguard
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from workbench.commands import server_options


def serve(
    *,
    encoder: Annotated[
        str,
        typer.Option(
            "--encoder", envvar="ENCODERGUARD_ENCODER", metavar="ENCODER", help=options.ENCODER_HELP
        ),
    ],
    host: server_options.Host = "127.0.0.1",
    port: server_options.Port = 8000,
    state: server_options.State = server_options.SERVICE_STATE,
    redis: server_options.Redis = None,
    model_name: Annotated[
        str, typer.Option(envvar="ENCODERGUARD_MODEL_NAME", help="What customers see it called.")
    ] = "default",
    max_images: Annotated[
        int, typer.Option(envvar="ENCODERGUARD_MAX_IMAGES", min=1, help="In one request.")
    ] = 256,
    max_body_bytes: Annotated[
        int, typer.Option(envvar="ENCODERGUARD_MAX_BODY_BYTES", min=1024, help="In one request.")
    ] = 64 << 20,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Serve an encoder's embeddings to accounts with keys and budgets.

    \b
    Example:
      encoderguard serve --encoder hf:timm/resnet18.a1_in1k --port 8000
    """
    from encoderguard.api.listening import Listener
    from service.ledger import open_ledger

    listener, ledger = Listener(host, port), open_ledger(state, redis)

    from encoderguard.api.wire import Limits
    from encoderguard.images.decoding import MAX_PIXELS
    from service.answering import Answerer, describe_model
    from service.app import create_app

    loaded = encoderguard.load_encoder(encoder, device=device)
    limits = Limits(
        max_images=max_images, max_body_bytes=max_body_bytes, max_image_pixels=MAX_PIXELS
    )
    app = create_app(Answerer(loaded, ledger, describe_model(loaded, model_name, limits)))
    show({"url": listener.url}, f"Serving {encoder} on {listener.url}", as_json=as_json)
    listener.serve(app)
