"""The `claim` command, and `verify`, which checks what an arbitrator has signed."""

from pathlib import Path
from typing import Annotated, Any

import typer

from arbitrator.schemas import DEFAULT_MAX_QUERIES, RemoteSuspect
from arbitrator.verdicts.verdict import VERDICT_FILE
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.fingerprint.detection.outputs import OutputKind
from encoderguard.reports.wording import exact_time
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress
from workbench.cli.api_arguments import SUSPECT_KEY_VARIABLE, is_url
from workbench.cli.shared_options import ArbitratorUrl, DryRun, Kind, NamingRedis, NamingState
from workbench.cli.verdict_text import (
    describe_annex,
    describe_verdict,
    lodged_fields,
    verdict_sentences,
)


def _as_api(suspect: str, kind: OutputKind, **fields: Any) -> RemoteSuspect | None:
    """Describe a suspect that is a URL as an API, or return None if it is no URL."""
    given = {name: value for name, value in fields.items() if value is not None}
    if is_url(suspect):
        if kind not in ("embeddings", "scores"):
            raise EncoderGuardError(
                f"The arbitrator can ask an API for embeddings or scores, and not for {kind}. "
                "Show it the images from `encoderguard probes`, and claim a file of its outputs."
            )
        with reported_as(EncoderGuardError, "The options for the suspect's API are not valid"):
            return RemoteSuspect(url=suspect.strip(), kind=kind, **given)
    if given:
        raise EncoderGuardError(
            "--suspect-model, --suspect-format and --max-queries are for a suspect that is an API. "
            "Write its address as http(s)://HOST[:PORT]."
        )
    return None


def claim(
    registration: Annotated[
        Path, typer.Argument(metavar="REGISTRATION", help="The file that `register` wrote.")
    ],
    suspect: Annotated[
        str,
        typer.Argument(
            metavar="SUSPECT",
            help=f"{options.ENCODER_HELP} Or an API's URL. Or a .npy, Parquet or CSV file of the "
            "suspect's outputs for the images that `probes` saves.",
        ),
    ],
    *,
    url: ArbitratorUrl,
    key: options.Key,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The verdict's folder. By default named for the claim."),
    ] = None,
    kind: Kind = "embeddings",
    suspect_key: Annotated[
        str | None,
        typer.Option(envvar=SUSPECT_KEY_VARIABLE, help="Your key at the suspect's API."),
    ] = None,
    suspect_model: Annotated[
        str | None, typer.Option(help="The model to ask the suspect's API for.")
    ] = None,
    suspect_format: Annotated[
        str | None,
        typer.Option(
            help="The API's format: encoderguard (the default), infinity, jina or cohere."
        ),
    ] = None,
    max_queries: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"The most images to send to the API. {DEFAULT_MAX_QUERIES:,} by default."
        ),
    ] = None,
    dry_run: DryRun = False,
    state: NamingState = None,
    redis: NamingRedis = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Ask an arbitrator whether a suspect came from your encoder, and through which account.

    A file of outputs, or class scores, can show that a product is `derived` from your answers, and
    never that it is `stolen`. A file counts as unverified. The exit status is 0 for any verdict.
    Run it again to resume a claim on an API. If your ledger names a traced account, the report gets
    your annex, which says who that is and what they bought.

    \b
    Example:
      encoderguard claim registration.json copy --url http://127.0.0.1:8001 --key $KEY
      encoderguard claim registration.json results.csv --kind rankings --url $URL --key $KEY
    """
    from arbitrator.client import ArbitratorClient
    from arbitrator.verdicts.report import REPORT_FILE
    from encoderguard.fingerprint.detection.output_files import is_output_file
    from workbench.operations import claims
    from workbench.operations.annex.writing import annex_after_claim
    from workbench.operations.naming import OwnersLedger, name_after_claim
    from workbench.operations.registration_file import RegistrationFile

    api = _as_api(
        suspect, kind, model=suspect_model, format=suspect_format, max_queries=max_queries
    )
    if dry_run and not api:
        raise EncoderGuardError("--dry-run is for an API. With an upload, no image leaves.")
    claims.check_claim_output(out, force=force)
    registered = RegistrationFile.read(registration)
    ledger = OwnersLedger.open(state, redis) if state or redis else None
    with ArbitratorClient(url, key) as client, showing_progress() as progress:
        if api and dry_run:
            exposure = client.exposure(registered, api)
            show(exposure.model_dump(), claims.describe_exposure(exposure, api), as_json=as_json)
            return
        verdict, folder = claims.file_claim(
            client, registered, api or suspect, out, progress, suspect_key, kind=kind
        )

    fields, naming = verdict.model_dump(mode="json"), name_after_claim(verdict, ledger)
    if naming and as_json:
        naming.log_warnings()
        for traced in fields["traced"]:
            traced |= naming.by_slot[traced["slot"]].public_fields()
    wrote = f"Wrote {folder / VERDICT_FILE} and {folder / REPORT_FILE}"
    text = describe_verdict(verdict, naming)
    if not api and is_output_file(suspect) and verdict.verdict == "inconclusive":
        text.append(
            "A file shows nothing unless its row i belongs to probe i, as `encoderguard probes` "
            "saves them. They may be fewer than the images that you registered."
        )
    if names := annex_after_claim(verdict, naming, folder):
        text += describe_annex(names, folder)
        by_slot = {each.slot: lodged_fields(each) for each in names}
        for traced in fields["traced"]:
            traced |= by_slot.get(traced["slot"], {})
    elif verdict.traced:
        text.append(f"To name the account in the report: encoderguard annex {folder} --state DIR")
    show(fields, [*text, wrote], as_json=as_json)


def verify(
    verdict: Annotated[
        Path,
        typer.Argument(
            metavar="VERDICT.json",
            help="The verdict or folder that `claim` wrote, or a receipt from `lodge`.",
        ),
    ],
    *,
    public_key: Annotated[
        Path, typer.Option(metavar="FILE", help="The key from the arbitrator's GET /v1/public-key.")
    ],
    as_json: options.AsJson = False,
) -> None:
    """Check, offline, that a verdict is as its arbitrator signed it.

    Given a folder, it also checks the annex's proofs of whose a slot was. The exit status is 2 if
    anything was altered or signed with another key, or if the lodged lists contradict the annex.

    \b
    Example:
      curl http://127.0.0.1:8001/v1/public-key > arbitrator.pem
      encoderguard verify case --public-key arbitrator.pem
    """
    from arbitrator.lodgings.schemas import Lodging
    from workbench.operations.verification import verify_signed

    found = verify_signed(verdict, public_key)
    if isinstance(found, Lodging):
        lodged = f"{found.party} lodged the hash {found.root} at {exact_time(found.created_at)}."
        receipt = found.model_dump(mode="json", include={"id", "party", "root", "created_at"})
        show({"valid": True, **receipt}, ["The signature is valid.", lodged], as_json=as_json)
        return
    checked = found.verdict
    fields: dict[str, Any] = {"valid": True, "claim": checked.claim, "verdict": checked.verdict}
    if checked.unverified:
        fields["unverified"] = True
    text = ["The signature is valid.", *verdict_sentences(checked)]
    if found.names is not None:
        fields["accounts"] = list(map(lodged_fields, found.names))
        text += [f"{each.sentence} The annex's name: {each.account!r}" for each in found.names]
        text.append("The rest of the annex is the owner's statement, which cannot be checked.")
    if unproven := found.unproven_slots:
        fields["unproven_slots"] = unproven
        text += [f"No name is proven for number {n}, whatever the report says." for n in unproven]
    show(fields, text, as_json=as_json)
