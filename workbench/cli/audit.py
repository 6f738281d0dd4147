"""The `audit` command."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from attacker_client.cli import ATTACK_HELP, Architecture
from encoderguard.defences.emma.settings import DEFAULT_MAX_DROP
from encoderguard.errors import EncoderGuardError
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress
from workbench.audit.plan import PlanOptions, Preset
from workbench.cli.defences import MaxDrop

_MAX_LIST_LENGTH, _MIN_BUDGET = 12, 20
_DEFENCE_HELP = (
    "A defence to try, whose strength the audit fits: noise, round, top-k, coverage, emma, "
    "emma-neighbours, emma-adaptive or emma-no-offset. Or one with its value: emma:DIR, or what "
    "`serve --defence` takes. Join several with + to stack them. "
    "For a classifier: emma, emma-pairs, emma-no-ties, emma-all-tied, ties-alone, "
    "random-noise, reverse-sigmoid or top-label."
)


def _data_option(text: str) -> Any:
    return typer.Option(metavar="DATA", help=text)


def _parse_budgets(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",") if word.strip()]
    if all(word.isascii() and word.isdigit() and len(word) < 10 for word in words):
        budgets = set(map(int, words))
        if 0 < len(budgets) <= _MAX_LIST_LENGTH and min(budgets) >= _MIN_BUDGET:
            return list(budgets)
    raise EncoderGuardError(
        f"--budgets takes up to {_MAX_LIST_LENGTH} whole numbers from {_MIN_BUDGET}, such as "
        f"500,2000, and not {text[:60]!r}."
    )


def _parse_drops(text: str) -> list[float]:
    with suppress(ValueError):
        drops = {float(word) for word in text.split(",") if word.strip()}
        if len(drops) <= _MAX_LIST_LENGTH and all(0 <= drop <= 100 for drop in drops):
            return list(drops)
    raise EncoderGuardError(
        f"--drops takes up to {_MAX_LIST_LENGTH} numbers from 0 to 100, such as 0.5,2,5, "
        f"and not {text[:60]!r}."
    )


def audit(
    encoder: options.ModelArgument,
    *,
    queries: Annotated[str, _data_option(f"The thieves' images. {options.DATA_HELP}")],
    train: Annotated[str, _data_option("Labelled images, to fit the probes and the defences on.")],
    test: Annotated[str, _data_option("Other labelled images, to score customers and copies on.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the report and its data.")
    ],
    preset: Annotated[
        Preset, typer.Option(help="The defaults of the options below. quick takes minutes.")
    ] = "quick",
    attack: Annotated[
        list[str] | None, typer.Option(help=f"{ATTACK_HELP} The plain thief uses the first.")
    ] = None,
    defence: Annotated[list[str] | None, typer.Option(help=_DEFENCE_HELP)] = None,
    budgets: Annotated[
        str | None, typer.Option(metavar="N,N", help="The thieves' numbers of queries.")
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=100, help="How many seeds to run, starting at --seed.")
    ] = None,
    effort: Annotated[
        float | None, typer.Option(min=0.01, max=100, help="Multiplies the length of all training.")
    ] = None,
    thief_effort: Annotated[
        float | None, typer.Option(min=0.01, max=100, help="Replaces --effort for the thieves.")
    ] = None,
    architecture: Architecture = "tiny",
    max_drop: MaxDrop = DEFAULT_MAX_DROP,
    drops: Annotated[
        str | None,
        typer.Option(
            metavar="N,N", help="For a classifier: more values of --max-drop, to draw curves."
        ),
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Say how long the audit would take, and stop.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Measure how cheaply an encoder or a classifier is stolen, and what each defence is worth.

    Run it again to go on after an interruption. With --force it adds to a finished audit, and
    repeats no step.

    \b
    Example:
      encoderguard audit encoder --queries 'sample[:6000]' \\
        --train 'sample[6000:14000]' --test 'sample[14000:]' --out audit
    """
    plan = PlanOptions(
        preset=preset,
        attacks=attack or (),
        defences=defence or (),
        budgets=None if budgets is None else _parse_budgets(budgets),
        seeds=seeds,
        effort=effort,
        thief_effort=thief_effort,
        architecture=architecture,
        max_drop=max_drop,
        drops=None if drops is None else _parse_drops(drops),
    )
    from workbench.audit.report import describe
    from workbench.audit.runner import REPORT_FILE, estimate_audit, load_inputs, run_audit

    # An estimate writes nothing, so a finished audit is not in its way.
    with run_with_progress(
        seed, device, force or estimate, skip_unreadable, seconds_between_lines=60
    ) as run:
        inputs = load_inputs(encoder, (queries, train, test), out, plan, run)
        if estimate:
            estimated = estimate_audit(inputs)
            show(asdict(estimated), str(estimated), as_json=as_json)
            return
        result = run_audit(inputs)
    ending = ["", f"The report is {out / REPORT_FILE}. Serve with:", result.recommendation.command]
    show(result.model_dump(mode="json"), [*describe(result), *ending], as_json=as_json)
