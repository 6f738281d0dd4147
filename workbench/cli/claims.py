"""`claim`, and `verify` for the verdict that it brings."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import encoderguard
from arbitrator.schemas import DEFAULT_MAX_QUERIES, RemoteSuspect
from arbitrator.verdicts.verdict import VERDICT_FILE, verdict_file
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.files import check_output_file, write_atomically
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress
from workbench.cli.enrolments import Url
from workbench.cli.verdict_text import describe_verdict, verdict_sentences
from workbench.operations.account_names import NamedLedger

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"


def _as_api(suspect: str, **fields: Any) -> RemoteSuspect | None:
    given = {name: value for name, value in fields.items() if value is not None}
    if re.match(r"https?://", suspect.strip(), re.IGNORECASE):
        with reported_as(EncoderGuardError, "The suspect cannot be queried so"):
            return RemoteSuspect(url=suspect.strip(), **given)
    if given:
        raise EncoderGuardError(
            "--suspect-model, --suspect-format and --max-queries are for a suspect that is an API. "
            "Write its address as http(s)://HOST[:PORT]."
        )
    return None


def claim(
    registration: Annotated[
        Path, typer.Argument(metavar="REGISTRATION", help="What `register` wrote.")
    ],
    suspect: Annotated[
        str, typer.Argument(metavar="SUSPECT", help=f"{options.ENCODER_HELP} Or an API's URL.")
    ],
    *,
    url: Url,
    key: options.Key,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For the verdict and report. By default named for the claim."
        ),
    ] = None,
    suspect_key: Annotated[
        str | None,
        typer.Option(envvar="ENCODERGUARD_SUSPECT_KEY", help="Your key at the suspect's API."),
    ] = None,
    suspect_model: Annotated[
        str | None, typer.Option(help="The model to ask that API for.")
    ] = None,
    suspect_format: Annotated[
        str | None, typer.Option(help="encoderguard (the default), infinity or jina.")
    ] = None,
    max_queries: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"The most images to send that API. {DEFAULT_MAX_QUERIES:,} by default."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be sent to that API.")
    ] = False,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The service's, to turn traced slots into accounts."),
    ] = None,
    redis: Annotated[
        str | None, typer.Option(metavar="URL", help="Instead, the service's ledger in Redis.")
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Ask an arbitrator whether a suspect came from your encoder, and through which account.

    The exit status is 0 for either verdict. Run it again to resume a claim on an API.

    \b
    Example:
      encoderguard claim registration.json copy --url http://127.0.0.1:8001 --key $KEY
    """
    from arbitrator.client import ArbitratorClient
    from workbench.operations.registration import RegistrationFile

    api = _as_api(suspect, model=suspect_model, format=suspect_format, max_queries=max_queries)
    if dry_run and not api:
        raise EncoderGuardError("--dry-run is for an API. With an upload, no image leaves.")
    for name in (VERDICT_FILE, REPORT_FILE):
        # Without --out they get a new folder, and so can overwrite nothing.
        check_output_file((out or Path()) / name, force=force or out is None)
    registered = RegistrationFile.read(registration)
    ledger = NamedLedger.open(state, redis) if state or redis else None
    with ArbitratorClient(url, key) as client, showing_progress() as progress:
        if api:
            exposure = client.exposure(registered, api)
            notice = (
                f"{exposure.images:,} of your private images will leave the arbitrator for "
                f"{api.url}, in {exposure.queries:,} queries."
            )
            if dry_run:
                show(exposure.model_dump(), notice, as_json=as_json)
                return
            logger.info(notice)
            verdict = client.claim(registered, api, progress, suspect_key)
        else:
            verdict = client.claim(registered, encoderguard.load_encoder(suspect), progress)
        folder = out or Path(verdict.claim)
        verdict.write(folder / VERDICT_FILE)
        write_atomically(folder / REPORT_FILE, client.report(verdict))
    if verdict.traced:
        ledger = ledger or NamedLedger.usual()
    fields = verdict.model_dump(mode="json")
    if ledger:
        for traced in fields.get("traced", ()):
            traced["account"] = ledger.names.get(traced["slot"])
    wrote = f"Wrote {folder / VERDICT_FILE} and {folder / REPORT_FILE}"
    show(fields, [*describe_verdict(verdict, ledger), wrote], as_json=as_json)


def verify(
    verdict: Annotated[Path, typer.Argument(metavar="VERDICT.json", help="What `claim` wrote.")],
    *,
    public_key: Annotated[
        Path, typer.Option(metavar="FILE", help="From the arbitrator's GET /v1/public-key.")
    ],
    as_json: options.AsJson = False,
) -> None:
    """Check, offline, that a verdict is as its arbitrator signed it.

    The exit status is 2 if it is not.

    \b
    Example:
      curl http://127.0.0.1:8001/v1/public-key > arbitrator.pem
      encoderguard verify verdict.json --public-key arbitrator.pem
    """
    from arbitrator.verdicts import signatures

    path = verdict_file(verdict)
    signer = signatures.read_public_key(public_key.read_bytes(), str(public_key))
    checked = signatures.verify(path.read_bytes(), signer, str(path))
    fields = {"valid": True, "claim": checked.claim, "verdict": checked.verdict}
    show(fields, ["The signature is valid.", *verdict_sentences(checked)], as_json=as_json)
