"""`audit`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from attacker_client.cli import ATTACK_HELP, Architecture
from encoderguard.defences.emma.settings import DEFAULT_MAX_DROP
from encoderguard.errors import EncoderGuardError
from encoderguard.storage.files import check_output_file
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress
from workbench.audit.plan import CLASSIFIER_PRESETS, NO_DEFENCE, PRESETS, Plan, Preset
from workbench.cli.defences import MaxDrop

_MOST_BUDGETS, _LEAST_BUDGET = 12, 20
_DEFENCE_HELP = (
    "noise, round, top-k, coverage, emma, emma-neighbours, emma-adaptive or emma-no-offset, "
    "to be fitted; emma:DIR; or what `serve --defence` takes. Join several with + to stack them. "
    "For a classifier: emma, emma-pairs, emma-no-ties, emma-all-tied, ties-alone, "
    "random-noise, reverse-sigmoid or top-label."
)


def _data(text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="DATA", help=text)
    return option


def _read_budgets(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",") if word.strip()]
    if all(word.isascii() and word.isdigit() and len(word) < 10 for word in words):
        budgets = sorted(set(map(int, words)))
        if 0 < len(budgets) <= _MOST_BUDGETS and budgets[0] >= _LEAST_BUDGET:
            return budgets
    raise EncoderGuardError(
        f"--budgets takes up to {_MOST_BUDGETS} whole numbers from {_LEAST_BUDGET}, such as "
        f"500,2000, and not {text[:60]!r}."
    )


def _read_drops(text: str) -> list[float]:
    with suppress(ValueError):
        drops = sorted({float(word) for word in text.split(",") if word.strip()})
        if len(drops) <= _MOST_BUDGETS and all(0 <= drop <= 100 for drop in drops):
            return drops
    raise EncoderGuardError(
        f"--drops takes up to {_MOST_BUDGETS} numbers from 0 to 100, such as 0.5,2,5, "
        f"and not {text[:60]!r}."
    )


def audit(
    encoder: options.ModelArgument,
    *,
    queries: Annotated[str, _data(f"The thieves' images. {options.DATA_HELP}")],
    train: Annotated[str, _data("Labelled images, for probes and for fitting the defences.")],
    test: Annotated[str, _data("Other labelled images.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the report, and what it rests on.")],
    preset: Annotated[
        Preset, typer.Option(help="The defaults for what follows. quick takes minutes.")
    ] = "quick",
    attack: Annotated[
        list[str] | None, typer.Option(help=f"{ATTACK_HELP} The first is the plain thief's.")
    ] = None,
    defence: Annotated[list[str] | None, typer.Option(help=_DEFENCE_HELP)] = None,
    budgets: Annotated[str | None, typer.Option(metavar="N,N", help="In queries.")] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=100, help="How many, counted from --seed.")
    ] = None,
    effort: Annotated[
        float | None, typer.Option(min=0.01, max=100, help="Multiplies everyone's training.")
    ] = None,
    thief_effort: Annotated[
        float | None, typer.Option(min=0.01, max=100, help="Instead of --effort, for thieves.")
    ] = None,
    architecture: Architecture = "tiny",
    max_drop: MaxDrop = DEFAULT_MAX_DROP,
    drops: Annotated[
        str | None,
        typer.Option(metavar="N,N", help="For a classifier: more losses, to draw curves."),
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Say how long it would take, and stop.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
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
    from encoderguard.classifiers.head import find_head

    head = find_head(encoder)
    if drops is not None and not head:
        raise EncoderGuardError(f"--drops is for a classifier, and {encoder} is not one.")
    defaults = (CLASSIFIER_PRESETS if head else PRESETS)[preset]
    plan = Plan(
        attacks=list(dict.fromkeys(attack or defaults.attacks)),
        defences=list(dict.fromkeys([NO_DEFENCE, *(defence or defaults.defences)])),
        budgets=list(defaults.budgets) if budgets is None else _read_budgets(budgets),
        seeds=list(range(seed, seed + (seeds or defaults.seeds))),
        architecture=architecture,
        effort=effort or defaults.effort,
        max_drop=max_drop,
        drops=(list(defaults.drops) if drops is None else _read_drops(drops)) or None,
        thief_effort=thief_effort,
    )
    from encoderguard import load_encoder, load_images
    from encoderguard.classifiers.classifier import Classifier
    from workbench.audit.auditing import AUDIT_FILE, REPORT_FILE
    from workbench.audit.bench import Images
    from workbench.audit.classifiers.running import ClassifierAuditor
    from workbench.audit.running import Auditor
    from workbench.audit.steps import duration

    check_output_file(out / AUDIT_FILE, force=force or estimate)
    check_output_file(out / REPORT_FILE, force=force or estimate or (out / "steps").is_dir())
    images = Images(*map(load_images, (queries, train, test)))
    loaded = load_encoder(encoder, device=device)
    with showing_progress(seconds_between_lines=60) as progress:
        auditor = (
            ClassifierAuditor(Classifier(loaded, head), encoder, images, plan, out, progress)
            if head
            else Auditor(loaded, encoder, images, plan, out, progress)
        )
        if estimate:
            steps, left, seconds = auditor.estimate()
            text = f"{left} of {steps} steps remain, and would take about {duration(seconds)}."
            show({"steps": steps, "remaining": left, "seconds": seconds}, text, as_json=as_json)
            return
        result, result_text = auditor.run()
    ending = ["", f"The report is {out / REPORT_FILE}. Serve with:", result.recommendation.command]
    show(result.model_dump(mode="json"), [*result_text, *ending], as_json=as_json)
