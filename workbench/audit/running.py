"""A whole audit: its steps, and the record that their results make."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

from arbitrator.wire import DEFAULT_LEVEL
from attacker_client import copies
from attacker_client.attacks import find_attack
from attacker_client.tactics import DEFAULT_ATTACK
from encoderguard.emma.training import IMAGES_TO_SEE
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import DataError
from encoderguard.evaluation import shared_labels
from encoderguard.files import exclusive_use, write_atomically
from encoderguard.images.image_set import ImageSet
from encoderguard.owned import MAX_IMAGES, require_enough
from encoderguard.progress import Progress
from encoderguard.records import Frozen
from workbench.audit import advice, fitting
from workbench.audit.bench import MOST_TESTED, PROBED, Bench, Images, Marking
from workbench.audit.estimating import Estimator
from workbench.audit.plan import Plan, Thief, adaptive_thieves, parts_of
from workbench.audit.remembering import Remembering
from workbench.audit.report import render_report
from workbench.audit.results import Audit, Copy, Customers, Floor, Setting, Source, Theft, Trial
from workbench.audit.steps import Result, Step, name_for, pending, run_steps

AUDIT_FILE, REPORT_FILE = "audit.json", "report.html"


@dataclass(frozen=True)
class _TrialSteps:
    """One defence's, for one seed."""

    parts: list[Step[Setting]]
    customers: Step[Customers]
    thefts: dict[tuple[str, int], Step[Copy]]


def _stacked(parts: list[Step[Setting]]) -> Setting:
    settings = [part.result() for part in parts]
    defences = tuple(each for setting in settings for each in setting.defences)
    return Setting(emma=settings[0].emma if settings else None, defences=defences)


def _source(images: ImageSet) -> tuple[Source, int]:
    """With the number of distinct images."""
    hashes, labels = images.hashes(), () if images.labels is None else images.labels
    digest = hashlib.sha256("\n".join([*hashes, *map(str, labels)]).encode()).hexdigest()
    return Source(name=images.name, images=len(images), sha256=digest), len(set(hashes))


class Auditor:
    """All that can be refused is refused on making one."""

    def __init__(
        self, encoder: Encoder, name: str, images: Images, plan: Plan, out: Path, progress: Progress
    ) -> None:
        self._name, self._images, self._plan, self._out = name, images, plan, out
        shared_labels(images.train, images.test)
        self._recipes = {attack: find_attack(attack).recipe for attack in plan.attacks}
        self._hashes: dict[str, str] = {}
        for defence in plan.defences:
            self._hashes |= fitting.check(defence, encoder)
        start = copies.Start.of(plan.architecture, images.queries, None, encoder.device)
        (queries, distinct), (train, owned), (test, _) = (
            _source(each) for each in (images.queries, images.train, images.test)
        )
        require_enough(owned, images.train.name)
        if distinct < plan.budgets[-1]:
            raise DataError(
                f"{images.queries.name} has {distinct:,} distinct images, and the largest budget "
                f"is {plan.budgets[-1]:,}. Give more, or lower --budgets."
            )
        self._sources = {"queries": queries, "train": train, "test": test}
        self._common = [version("encoderguard"), encoder.identity, train.sha256, test.sha256]
        copy = start.pretrained.identity if start.pretrained else plan.architecture
        self._thieving = [queries.sha256, copy, plan.effort]
        self._encoder = Remembering(encoder, out / "embeddings")
        probed = min(PROBED, train.images) + min(MOST_TESTED, test.images)
        self._estimator = Estimator(encoder, plan.architecture, images.queries, probed)
        self._steps: dict[Path, Step[Frozen]] = {}
        self._floors: list[Step[Floor]] = []
        self._trials: dict[str, list[_TrialSteps]] = {defence: [] for defence in plan.defences}
        for seed in plan.seeds:
            self._add_seed(Bench(self._encoder, images, plan, seed, progress))

    def _step(
        self,
        bench: Bench,
        title: str,
        decisive: list[object],
        kind: type[Result],
        measure: Callable[[], Result],
        seconds: Callable[[], float],
    ) -> Step[Result]:
        path = self._out / "steps" / f"{name_for(self._common, bench.seed, decisive)}.json"
        step = Step(f"Seed {bench.seed}: {title}.", path, kind, measure, seconds)
        self._steps.setdefault(path, step)
        return step

    def _add_seed(self, bench: Bench) -> None:
        def seconds_to_mark() -> float:
            return self._seconds_to_embed / len(self._plan.seeds) + self._estimator.probes(2)

        marking = self._step(
            bench, "fingerprint", ["mark"], Marking, bench.marking, seconds_to_mark
        )
        for defence in self._plan.defences:
            self._trials[defence].append(self._add_trial(bench, defence, marking))
        for budget in self._plan.budgets:
            seconds = partial(self._estimator.floor, budget, bench.schedule(budget).epochs)
            title, decisive = f"floor, {budget:,} images", ["floor", self._thieving, budget]
            measure = partial(bench.floor, budget)
            self._floors.append(self._step(bench, title, decisive, Floor, measure, seconds))

    @cached_property
    def _seconds_to_embed(self) -> float:
        images, seeds = self._images, len(self._plan.seeds)
        count = min(len(images.train), seeds * (MAX_IMAGES + PROBED))
        count += min(len(images.test), MOST_TESTED)
        count += min(len(images.queries), seeds * self._plan.budgets[-1])
        return self._estimator.embedding(max(0, count - len(self._encoder)))

    def _add_part(self, bench: Bench, part: str) -> Step[Setting]:
        plan, estimator = self._plan, self._estimator
        decisive: list[object] = [part, self._hashes.get(part), plan.max_drop, plan.effort]
        if part.startswith("coverage"):
            decisive.append(plan.budgets[-1])
        name = f"{part.partition(':')[0]}-{name_for(self._common, bench.seed, decisive)[:8]}"
        fitter = fitting.Fitter(
            self._encoder, lambda: bench.owned, plan, bench.seed, bench.progress
        )

        def seconds() -> float:
            if part in fitting.ADAPTERS:
                return estimator.adapter(IMAGES_TO_SEE * plan.effort)
            return estimator.probes(0 if ":" in part else 3)

        measure = partial(fitter.fit, part, self._out / "defences" / name)
        return self._step(bench, f"fitting {part}", decisive, Setting, measure, seconds)

    def _add_trial(self, bench: Bench, defence: str, marking: Step[Marking]) -> _TrialSteps:
        plan, largest = self._plan, self._plan.budgets[-1]
        parts = [self._add_part(bench, part) for part in parts_of(defence)]
        served = [part.path.stem for part in parts]

        def add_theft(thief: Thief, budget: int) -> Step[Copy]:
            recipe = self._recipes.get(thief.attack, thief.attack)
            return self._step(
                bench,
                f"{defence}, thief: {thief.name}, {budget:,} queries",
                [served, self._thieving, recipe, asdict(thief), budget],
                Copy,
                lambda: bench.theft(marking.result().mark, _stacked(parts), thief, budget),
                partial(self._estimator.theft, budget, bench.schedule(budget).epochs),
            )

        customers = self._step(
            bench,
            f"{defence}, customers",
            [served, largest],
            Customers,
            lambda: bench.customers(marking.result().mark, _stacked(parts)),
            partial(self._estimator.customers, largest),
        )
        runs = [(Thief(each, each), budget) for each in plan.attacks for budget in plan.budgets]
        # Most adaptive thieves build on the default attack, so it is what they are compared with.
        others = [Thief(DEFAULT_ATTACK), *adaptive_thieves(defence)]
        runs += [(thief, largest) for thief in others]
        thefts = {(thief.name, budget): add_theft(thief, budget) for thief, budget in runs}
        return _TrialSteps(parts, customers, thefts)

    def estimate(self) -> tuple[int, int, float]:
        """The steps in all, those that remain, and their seconds."""
        waiting = pending(list(self._steps.values()))
        return len(self._steps), len(waiting), sum(step.seconds() for step in waiting)

    def run(self) -> Audit:
        with exclusive_use(self._out, "audit"):
            try:
                run_steps(list(self._steps.values()))
            finally:
                self._encoder.save()
            audit = self._record()
            write_atomically(self._out / REPORT_FILE, render_report(audit).encode())
            audit.write(self._out / AUDIT_FILE)
        return audit

    def _record(self) -> Audit:
        plan = self._plan
        trials = [
            Trial(
                defence=defence,
                settings=[_stacked(each.parts) for each in by_seed],
                customers=[each.customers.result() for each in by_seed],
                thefts=[
                    Theft(thief=thief, budget=budget, seed=seed, **dict(step.result()))
                    for seed, each in zip(plan.seeds, by_seed, strict=True)
                    for (thief, budget), step in each.thefts.items()
                ],
            )
            for defence, by_seed in self._trials.items()
        ]
        summary = [advice.summarise(trial, trials[0], plan) for trial in trials]
        return Audit(
            encoderguard_version=version("encoderguard"),
            encoder=self._name,
            encoder_identity=self._encoder.identity,
            **self._sources,
            plan=plan,
            level=DEFAULT_LEVEL,
            recommendation=advice.recommend(summary, trials, self._name),
            summary=summary,
            floors=[step.result() for step in self._floors],
            trials=trials,
        )
