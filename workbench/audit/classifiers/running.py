"""A classifier's audit: its steps, and the record that their results make."""

from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from rich.table import Table

from attacker_client.attacks.catalogue import find_attack
from encoderguard.classifiers.classifier import Classifier
from encoderguard.defences.classifier_cost import ClassifierCost
from encoderguard.defences.emma.transition_game import IMAGES_TO_SEE
from encoderguard.defences.owner_sample import MAX_IMAGES
from encoderguard.progress import Progress
from workbench.audit.auditing import Auditing, stacked
from workbench.audit.bench import MOST_TESTED, Images
from workbench.audit.classifier_records import ClassifierAudit, Copy, Theft, Trial
from workbench.audit.classifiers import advice
from workbench.audit.classifiers.bench import (
    TIES,
    UNLEARNT,
    ClassifierBench,
    Flows,
    check,
    is_fitted,
)
from workbench.audit.classifiers.report import describe, render_report
from workbench.audit.plan import NO_DEFENCE, Plan, parts_of
from workbench.audit.records import Setting
from workbench.audit.steps import Step

_ADAPTIVE = ("top-label", "invert")


@dataclass(frozen=True)
class _TrialSteps:
    parts: list[Step[Setting]]
    customers: Step[ClassifierCost]
    thefts: dict[tuple[str, int], Step[Copy]]


def _thefts(plan: Plan, defence: str, drop: float) -> list[tuple[str, int]]:
    """Each attack and budget. The other strengths only draw the plain thief's curve."""
    largest = plan.budgets[-1]
    if drop != plan.max_drop:
        return [(plan.attacks[0], largest)]
    adaptive = () if defence in (NO_DEFENCE, "top-label") else _ADAPTIVE
    runs = [(attack, budget) for attack in plan.attacks for budget in plan.budgets]
    return runs + [(attack, largest) for attack in ("knockoff", *adaptive)]


class ClassifierAuditor(Auditing[ClassifierAudit]):
    route = "classify"

    def __init__(
        self,
        classifier: Classifier,
        name: str,
        images: Images,
        plan: Plan,
        out: Path,
        progress: Progress,
    ) -> None:
        self._name, self._classifier = name, classifier
        self._hashes: dict[str, str] = {}
        classifier.head.targets(images.test)
        for defence in plan.defences:
            self._hashes |= check(defence, classifier)
        super().__init__(classifier.encoder, classifier.head.identity, images, plan, out)
        self._trials: dict[tuple[str, float], list[_TrialSteps]] = {}
        for seed in plan.seeds:
            bench = ClassifierBench(
                replace(classifier, encoder=self._encoder), images, plan, seed, progress
            )
            for defence in plan.defences:
                others = plan.drops if any(map(is_fitted, parts_of(defence))) else None
                for drop in sorted({plan.max_drop, *(others or ())}):
                    steps = self._add_trial(bench, defence, drop)
                    self._trials.setdefault((defence, drop), []).append(steps)

    def _add_part(self, bench: ClassifierBench, part: str, drop: float) -> Step[Setting]:
        effort, seed = self._plan.effort, bench.seed
        decisive: list[object] = [part, self._hashes.get(part) or [drop, effort]]
        step = partial(self._step, seed, f"fitting {part}", decisive, Setting, seconds=lambda: 0.5)
        if part not in TIES:
            return step(partial(bench.fit, part, drop))
        folder = self._folder_for(part, seed, decisive)
        if part == UNLEARNT:
            still = np.eye(len(self._classifier.head.classes))
            return step(partial(bench.scale, still, part, drop, folder))
        seconds = partial(self._estimator.emma, IMAGES_TO_SEE * effort)
        flows = self._step(seed, "learning EMMA", ["flows", effort], Flows, bench.flows, seconds)
        return step(lambda: bench.scale(flows.result().flows, part, drop, folder))

    def _add_trial(self, bench: ClassifierBench, defence: str, drop: float) -> _TrialSteps:
        plan, estimator = self._plan, self._estimator
        parts = [self._add_part(bench, part, drop) for part in parts_of(defence)]
        served = [part.path.stem for part in parts]
        title = defence if drop == plan.max_drop else f"{defence} at {drop:g} points"

        def add_theft(name: str, budget: int) -> Step[Copy]:
            attack, epochs = find_attack(name), bench.thieves.schedule(budget, name).epochs
            own, seconds = bench, estimator.copying
            if attack.inventor:  # None of its images comes twice, so no embedding is kept.
                own, seconds = replace(bench, classifier=self._classifier), estimator.inventing
            sent = budget if attack.inventor else min(budget, len(self._images.queries))
            return self._step(
                bench.seed,
                f"{title}, thief: {name}, {sent:,} queries",
                [served, self._thieving, attack.recipe, budget],
                Copy,
                lambda: own.theft(stacked(parts), name, sent),
                partial(seconds, sent, epochs),
            )

        customers = self._step(
            bench.seed,
            f"{title}, customers",
            [served],
            ClassifierCost,
            lambda: bench.customers(stacked(parts)),
            partial(self._seconds_for_customers, is_first=not self._steps),
        )
        runs = _thefts(plan, defence, drop)
        return _TrialSteps(parts, customers, {run: add_theft(*run) for run in runs})

    def _seconds_for_customers(self, *, is_first: bool) -> float:
        """The first stands for embedding every image."""
        images, tested = self._images, min(MOST_TESTED, len(self._images.test))
        seen = (
            tested
            + min(MAX_IMAGES, len(images.train))
            + min(self._plan.budgets[-1], len(images.queries))
        )
        unseen = max(0, seen - len(self._encoder)) * is_first
        return self._estimator.requests(tested) + self._estimator.embedding(unseen)

    def _record(self) -> ClassifierAudit:
        plan, head = self._plan, self._classifier.head
        trials = [
            Trial(
                defence=defence,
                max_drop=drop,
                settings=[stacked(each.parts) for each in by_seed],
                customers=[each.customers.result() for each in by_seed],
                thefts=[
                    Theft(thief=thief, budget=budget, seed=seed, **dict(step.result()))
                    for seed, each in zip(plan.seeds, by_seed, strict=True)
                    for (thief, budget), step in each.thefts.items()
                ],
            )
            for (defence, drop), by_seed in self._trials.items()
        ]
        judged = [trial for trial in trials if trial.max_drop == plan.max_drop]
        summary = [advice.summarise(trial, judged[0], plan) for trial in judged]
        return ClassifierAudit(
            encoderguard_version=version("encoderguard"),
            classifier=self._name,
            classifier_identity=head.identity,
            classes=len(head.classes),
            **self._sources,
            plan=plan,
            recommendation=advice.recommend(summary, judged, self._name),
            summary=summary,
            trials=trials,
        )

    def _present(self, findings: ClassifierAudit) -> tuple[str, list[str | Table]]:
        return render_report(findings), describe(findings)
