"""The `check` command, which looks for a registration's mark in a suspect, in private."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from arbitrator.schemas import DEFAULT_MAX_QUERIES
from encoderguard.api.routes import RemoteFormat, Route
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress
from service.settings import DEFAULT_CACHE
from workbench.cli.api_arguments import (
    SUSPECT_KEY_VARIABLE,
    UPSTREAM_KEY_VARIABLE,
    is_api,
    is_given_as_option,
)
from workbench.cli.shared_options import DryRun, Kind, NamingRedis, NamingState, server_option

logger = logging.getLogger(__name__)


def check(
    registration: Annotated[
        Path, typer.Argument(metavar="REGISTRATION", help="The file that `register` wrote.")
    ],
    suspect: Annotated[
        str,
        typer.Argument(
            metavar="SUSPECT",
            help="A file of the suspect's outputs for the images: .npy in their order, or Parquet "
            "or CSV with a column of file names. Or an API's URL. Or an ENCODER.",
        ),
    ],
    *,
    encoder: Annotated[
        str,
        typer.Option(
            "--encoder",
            metavar="ENCODER",
            help="The registered encoder, or the URL of its API that adds no mark.",
        ),
    ],
    images: Annotated[
        str, typer.Option(metavar="DATA", help="The images that the suspect was or will be shown.")
    ],
    kind: Kind = "embeddings",
    state: NamingState = None,
    redis: NamingRedis = None,
    emma: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The registered adapter, if there is one.")
    ] = None,
    shadow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ENCODER", help="Where a backbone of the shadow panel is, if it has moved."
        ),
    ] = None,
    suspect_key: Annotated[
        str | None,
        typer.Option(
            envvar=SUSPECT_KEY_VARIABLE, metavar="KEY", help="Your key at the suspect's API."
        ),
    ] = None,
    suspect_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to ask the suspect's API for.")
    ] = None,
    suspect_format: Annotated[
        RemoteFormat | None,
        typer.Option(help="The format of the suspect's API. By default encoderguard."),
    ] = None,
    max_queries: Annotated[
        int | None,
        typer.Option(
            min=1,
            help=f"The most images to send to the suspect. {DEFAULT_MAX_QUERIES:,} by default.",
        ),
    ] = None,
    dry_run: DryRun = False,
    upstream_key: Annotated[
        str | None,
        typer.Option(
            envvar=UPSTREAM_KEY_VARIABLE, metavar="KEY", help="Your key at --encoder's URL."
        ),
    ] = None,
    upstream_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to ask --encoder's URL for.")
    ] = None,
    upstream_format: Annotated[
        RemoteFormat | None,
        typer.Option(help="The format of --encoder's URL. By default encoderguard."),
    ] = None,
    cache: Annotated[
        Path,
        server_option("cache", "Where your embeddings are kept for the next check.", metavar="DIR"),
    ] = DEFAULT_CACHE,
    device: options.Device = "auto",
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Find out in private whether a rival's product is built on your answers, and whose.

    It needs no arbitrator and gives no verdict. The exit status is 0 whatever it finds.

    \b
    Example:
      encoderguard check registration.json results.csv --kind rankings \\
        --encoder encoder --images photos --state state/service
    """
    suspect_options: dict[str, object] = {
        "--suspect-key": is_given_as_option(suspect_key, SUSPECT_KEY_VARIABLE),
        "--suspect-model": suspect_model,
        "--suspect-format": suspect_format,
        "--max-queries": max_queries,
        "--dry-run": dry_run,
    }
    upstream_options: dict[str, object] = {
        "--upstream-key": is_given_as_option(upstream_key, UPSTREAM_KEY_VARIABLE),
        "--upstream-model": upstream_model,
        "--upstream-format": upstream_format,
    }
    is_suspect_api = is_api(suspect, "a suspect", suspect_options)
    is_own_api = is_api(encoder, "an --encoder", upstream_options)

    from workbench.cli.check_text import check_fields, describe_check, warnings_of
    from workbench.operations.check.checker import Checker, Model, describe_exposure
    from workbench.operations.model_api import ModelApi
    from workbench.operations.naming import OwnersLedger, name_if_possible

    ledger = OwnersLedger.open(state, redis) if state or redis else None
    with ExitStack() as stack:
        rival: Model = suspect
        own: Model = encoder
        if is_suspect_api:
            route: Route = "classify" if kind == "scores" else "embeddings"
            access = suspect_format or "encoderguard", suspect_model, suspect_key
            rival = stack.enter_context(ModelApi(suspect, *access, route=route, role="suspect"))
        if is_own_api:
            access = upstream_format or "encoderguard", upstream_model, upstream_key
            own = stack.enter_context(ModelApi(encoder, *access))
        run = stack.enter_context(run_with_progress(device=device, skip_unreadable=skip_unreadable))
        checker = Checker(
            registration,
            encoder=own,
            images=images,
            run=run,
            emma=emma,
            shadows=shadow or (),
            cache=cache,
        )
        most = max_queries or DEFAULT_MAX_QUERIES
        if dry_run and isinstance(rival, ModelApi):
            count = checker.images_to_show(rival, kind, most)
            show({"images": count}, describe_exposure(count, rival), as_json=as_json)
            return
        result = checker.check(rival, kind, most)

    naming = name_if_possible(result.trace(), ledger)
    if as_json:
        for warning in warnings_of(result, suspect):
            logger.warning(warning)
        if naming:
            naming.log_warnings()
    fields = check_fields(result, suspect, naming)
    show(fields, describe_check(result, suspect, naming), as_json=as_json)
