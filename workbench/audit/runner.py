"""Run an audit, or estimate how long it would take."""

from collections.abc import Sequence
from pathlib import Path

from encoderguard import load_encoder, load_images
from encoderguard.classifiers.classifier import Classifier
from encoderguard.classifiers.head import find_head
from encoderguard.defences.emma.settings import DEFAULT_MAX_DROP
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress, silent
from encoderguard.storage.files import check_output_file
from workbench.audit.auditing import AUDIT_FILE, REPORT_FILE
from workbench.audit.bench import Images
from workbench.audit.classifier_records import ClassifierAudit
from workbench.audit.classifiers.running import ClassifierAuditor
from workbench.audit.plan import CLASSIFIER_PRESETS, NO_DEFENCE, PRESETS, Plan, Preset
from workbench.audit.records import Audit
from workbench.audit.running import Auditor


def run_audit(
    model: str,
    *,
    queries: str,
    train: str,
    test: str,
    out: Path,
    preset: Preset = "quick",
    attacks: Sequence[str] = (),
    defences: Sequence[str] = (),
    budgets: Sequence[int] | None = None,
    seeds: int | None = None,
    effort: float | None = None,
    thief_effort: float | None = None,
    architecture: str = "tiny",
    max_drop: float = DEFAULT_MAX_DROP,
    drops: Sequence[float] | None = None,
    seed: int = 0,
    device: str = "auto",
    force: bool = False,
    progress: Progress = silent,
) -> Audit | ClassifierAudit:
    """Audit an encoder or a classifier, and write `audit.json` and `report.html` to `out`.

    The arguments are the `audit` command's options, and the preset fills those that are left out.
    Steps that `out` already holds are not repeated.
    """
    head = find_head(model)
    if drops is not None and not head:
        raise EncoderGuardError(f"--drops is for a classifier, and {model} is not one.")
    defaults = (CLASSIFIER_PRESETS if head else PRESETS)[preset]
    plan = Plan(
        attacks=list(dict.fromkeys(attacks or defaults.attacks)),
        defences=list(dict.fromkeys([NO_DEFENCE, *(defences or defaults.defences)])),
        budgets=sorted(set(budgets or defaults.budgets)),
        seeds=list(range(seed, seed + (seeds or defaults.seeds))),
        architecture=architecture,
        effort=effort or defaults.effort,
        max_drop=max_drop,
        drops=sorted(set(defaults.drops if drops is None else drops)) or None,
        thief_effort=thief_effort,
    )
    check_output_file(out / AUDIT_FILE, force=force)
    check_output_file(out / REPORT_FILE, force=force or (out / "steps").is_dir())
    images = Images(*map(load_images, (queries, train, test)))
    encoder = load_encoder(model, device=device)
    if head:
        classifier = Classifier(encoder, head)
        return ClassifierAuditor(classifier, model, images, plan, out, progress).run()[0]
    return Auditor(encoder, model, images, plan, out, progress).run()[0]
