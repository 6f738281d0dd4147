"""The list of an audit's steps, for an encoder and a classifier alike.

A step's file is named by a hash of the `settings` that it is added with. Any change to those
lists makes every audit that is half done repeat its steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attacker_client.attacks.catalogue import find_attack
from encoderguard.arrays import Floats
from encoderguard.fingerprint.mark import Mark
from encoderguard.storage.records import Frozen
from workbench.audit.defences import CLASSIFIER_EMMA_TIES, TIES_ALONE, is_fitted_to_classifier
from workbench.audit.estimates import Estimator
from workbench.audit.inputs import AuditInputs
from workbench.audit.measurements.classifier import ClassifierMeasurements, LearntFlows
from workbench.audit.measurements.encoder import EncoderMeasurements, FittedMark
from workbench.audit.plan import Thief, parts_of, thefts_against
from workbench.audit.records import PARTS_WITH_FILES, Setting
from workbench.audit.steps import EstimatedStep, MeasurementRecord
from workbench.runtime.steps import settings_hash

STEPS_FOLDER = "steps"
_DEFENCES_FOLDER = "defences"


@dataclass(frozen=True)
class _Fitting:
    """One part of a defence, and the step that turns it into a setting."""

    part: str
    step: EstimatedStep
    folder: Path
    """The folder that holds the files of fitted parts."""

    def setting(self) -> Setting:
        """Return the part's setting, whose paths are valid from the current folder.

        The step's own paths are as the run that made it spelt them, and may lead nowhere now.
        """
        if self.part.partition(":")[2]:
            return Setting.from_part(self.part)
        return Setting(**self.step.fields()).with_files_in(self.folder)


@dataclass(frozen=True)
class _TrialSteps:
    """The steps that try one defence at one strength, with one seed."""

    fittings: list[_Fitting]
    customers: EstimatedStep
    thefts: dict[tuple[str, int], EstimatedStep]
    """The step for each thief's name and budget."""


class Planner:
    """Lists the steps of an audit in the order in which they run, and gathers their results."""

    def __init__(self, inputs: AuditInputs) -> None:
        estimator, seeds = Estimator(inputs), inputs.plan.seeds
        self._by_seed = {seed: _SeedPlanner(inputs, estimator, seed) for seed in seeds}
        self.steps = [step for each in self._by_seed.values() for step in each.steps.values()]

    def floors(self) -> list[dict[str, Any]]:
        """Return the fields of each `Floor`, once the steps are done."""
        return [step.fields() for each in self._by_seed.values() for step in each.floors]

    def trials(self) -> dict[tuple[str, float], dict[str, Any]]:
        """Return a trial's results for each defence and `max_drop`, once the steps are done."""
        trials: dict[tuple[str, float], dict[str, Any]] = {}
        for seed, planner in self._by_seed.items():
            for key, steps in planner.trials.items():
                trial = trials.setdefault(key, {"settings": [], "customers": [], "thefts": []})
                trial["settings"].append(_stack(steps.fittings))
                trial["customers"].append(steps.customers.fields())
                for (thief, budget), step in steps.thefts.items():
                    theft = dict(step.fields(), thief=thief, budget=budget, seed=seed)
                    trial["thefts"].append(theft)
        return trials


def _stack(fittings: list[_Fitting]) -> Setting:
    """Join the fitted parts of a defence into one setting. Only the first part can be EMMA."""
    parts = [each.setting() for each in fittings]
    defences = tuple(each for part in parts for each in part.defences)
    return Setting(emma=parts[0].emma if parts else None, defences=defences)


class _SeedPlanner:
    """Lists one seed's steps. Each comes after the steps whose results it reads."""

    def __init__(self, inputs: AuditInputs, estimator: Estimator, seed: int) -> None:
        self._inputs, self._plan, self._estimator, self._seed = inputs, inputs.plan, estimator, seed
        hashes = {name: source.sha256 for name, source in inputs.sources.items()}
        release = version("encoderguard")
        self._common_settings = [release, inputs.identity, hashes["train"], hashes["test"]]
        self._thief_settings = [hashes["queries"], inputs.copy_identity, inputs.plan.copying_effort]
        self.steps: dict[Path, EstimatedStep] = {}
        self.trials: dict[tuple[str, float], _TrialSteps] = {}
        self.floors: list[EstimatedStep] = []
        self._measurements: EncoderMeasurements | ClassifierMeasurements
        encoder, head = inputs.caching_encoder, inputs.head
        if head:
            read_flows = self._read_flows
            self._measurements = ClassifierMeasurements(inputs, encoder, seed, head, read_flows)
            self._add_trials()
        else:
            self._measurements = EncoderMeasurements(inputs, encoder, seed, self._read_mark)
            fit_mark = self._measurements.fit_mark
            self._mark_step = self._add("fingerprint", ["mark"], fit_mark, estimator.mark)
            self._add_trials()
            self.floors = [self._add_floor(self._measurements, n) for n in inputs.plan.budgets]

    def _read_mark(self) -> Mark | None:
        return FittedMark(**self._mark_step.fields()).mark

    def _read_flows(self) -> Floats:
        return LearntFlows(**self._flows_step.fields()).flows

    def _add(
        self,
        title: str,
        settings: list[object],
        measure: Callable[[], Frozen],
        estimate_seconds: Callable[[], float],
    ) -> EstimatedStep:
        """Add a step, or return the one that has the same settings already."""
        title = f"Seed {self._seed}: {title}."
        path = self._path(settings)

        def compute() -> MeasurementRecord:
            return MeasurementRecord(title=title, result=measure().model_dump(mode="json"))

        step = EstimatedStep(
            title, path, MeasurementRecord, compute, estimate_seconds=estimate_seconds
        )
        return self.steps.setdefault(path, step)

    def _hash(self, settings: list[object]) -> str:
        return settings_hash(self._common_settings, self._seed, settings)

    def _path(self, settings: list[object]) -> Path:
        return self._inputs.out / STEPS_FOLDER / f"{self._hash(settings)}.json"

    def _add_trials(self) -> None:
        plan = self._plan
        for defence in plan.defences:
            is_fitted = any(map(is_fitted_to_classifier, parts_of(defence)))
            other_drops = plan.drops if plan.drops and is_fitted else []
            for max_drop in sorted({plan.max_drop, *other_drops}):
                self.trials[defence, max_drop] = self._add_trial(defence, max_drop)

    def _add_trial(self, defence: str, max_drop: float) -> _TrialSteps:
        plan, measurements = self._plan, self._measurements
        is_classifier, largest = self._inputs.head is not None, plan.budgets[-1]
        title = defence if max_drop == plan.max_drop else f"{defence} at {max_drop:g} points"
        fittings = [self._add_fitting(part, max_drop) for part in parts_of(defence)]
        served = [each.step.path.stem for each in fittings]

        def add_theft(thief: Thief, budget: int) -> EstimatedStep:
            attack = find_attack(thief.attack)
            epochs = measurements.schedule(budget, thief.attack).epochs
            sent = budget if attack.is_data_free else min(budget, len(self._inputs.queries))
            # A classifier's thieves have no tactics, so the attack's recipe describes them.
            tactics = [] if is_classifier else [thief.settings()]
            settings = [served, self._thief_settings, attack.recipe, *tactics, budget]
            return self._add(
                f"{title}, thief: {thief.name}, {sent:,} queries",
                settings,
                lambda: measurements.theft(_stack(fittings), thief, sent),
                partial(self._estimator.theft, attack, sent, epochs),
            )

        # The narrow customer of an encoder sends as many queries as the largest budget.
        settings: list[object] = [served] if is_classifier else [served, largest]
        is_first = not self.steps and self._seed == plan.seeds[0]
        customers = self._add(
            f"{title}, customers",
            settings,
            lambda: measurements.customers(_stack(fittings)),
            partial(self._estimator.customers, is_first_step=is_first),
        )
        runs = thefts_against(defence, max_drop, plan, is_classifier=is_classifier)
        thefts = {(thief.name, budget): add_theft(thief, budget) for thief, budget in runs}
        return _TrialSteps(fittings, customers, thefts)

    def _add_fitting(self, part: str, max_drop: float) -> _Fitting:
        """Add the step that turns one part of a defence into a setting that `serve` takes."""
        plan, measurements, estimator = self._plan, self._measurements, self._estimator
        identity = self._inputs.part_identities.get(part)
        if isinstance(measurements, EncoderMeasurements):
            settings: list[object] = [part, identity, max_drop, plan.effort]
            if part.startswith("coverage"):
                settings.append(plan.budgets[-1])
        else:
            settings = [part, identity or [max_drop, plan.effort]]
            if part in CLASSIFIER_EMMA_TIES and part != TIES_ALONE:
                learn, shared = measurements.learn_flows, ["flows", plan.effort]
                self._flows_step = self._add("learning EMMA", shared, learn, estimator.flows)
        kind, _, value = part.partition(":")
        if value and kind in PARTS_WITH_FILES:
            settings = self._as_spelt_before(kind, settings)
        folder = self._inputs.out / _DEFENCES_FOLDER
        fit = partial(
            measurements.fit, part, max_drop, folder / f"{kind}-{self._hash(settings)[:8]}"
        )
        step = self._add(f"fitting {part}", settings, fit, partial(estimator.fitting, part))
        return _Fitting(part, step, folder)

    def _as_spelt_before(self, kind: str, settings: list[object]) -> list[object]:
        """Return the settings of a finished step for the same file by another path, if one exists.

        `settings` starts with a part such as `emma:DIR`, and also holds a hash of that file.
        """
        if not self._path(settings).exists():
            for path in sorted((self._inputs.out / STEPS_FOLDER).glob("*.json")):
                _, _, file = MeasurementRecord.read(path).title.partition(f"fitting {kind}:")
                earlier = [f"{kind}:{file.removesuffix('.')}", *settings[1:]]
                if self._path(earlier) == path:
                    return earlier
        return settings

    def _add_floor(self, measurements: EncoderMeasurements, budget: int) -> EstimatedStep:
        settings = ["floor", self._thief_settings, budget]
        return self._add(
            f"floor, {budget:,} images",
            settings,
            partial(measurements.floor, budget),
            partial(self._estimator.floor, budget, measurements.schedule(budget).epochs),
        )
