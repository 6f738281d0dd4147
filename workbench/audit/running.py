"""An encoder's audit: its steps, and the record that their results make."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

from rich.table import Table

from arbitrator.schemas import DEFAULT_LEVEL
from attacker_client.adaptive.tactics import DEFAULT_ATTACK
from encoderguard.defences.emma.adapter_game import IMAGES_TO_SEE
from encoderguard.defences.owner_sample import MAX_IMAGES
from encoderguard.encoders.encoder import Encoder
from encoderguard.evaluation import check_labels
from encoderguard.progress import Progress
from workbench.audit import advice, fitting
from workbench.audit.auditing import Auditing, stacked
from workbench.audit.bench import MOST_TESTED, PROBED, Bench, Images, Marking
from workbench.audit.plan import Plan, Thief, adaptive_thieves, parts_of
from workbench.audit.records import Audit, Copy, Customers, Floor, Setting, Theft, Trial
from workbench.audit.report import describe, render_report
from workbench.audit.steps import Step


@dataclass(frozen=True)
class _TrialSteps:
    """One defence's, for one seed."""

    parts: list[Step[Setting]]
    customers: Step[Customers]
    thefts: dict[tuple[str, int], Step[Copy]]


class Auditor(Auditing[Audit]):
    route = "embeddings"

    def __init__(
        self, encoder: Encoder, name: str, images: Images, plan: Plan, out: Path, progress: Progress
    ) -> None:
        self._name = name
        check_labels(images.train, images.test)
        self._hashes: dict[str, str] = {}
        for defence in plan.defences:
            self._hashes |= fitting.check(defence, encoder)
        super().__init__(encoder, encoder.identity, images, plan, out)
        self._floors: list[Step[Floor]] = []
        self._trials: dict[str, list[_TrialSteps]] = {defence: [] for defence in plan.defences}
        for seed in plan.seeds:
            self._add_seed(Bench(self._encoder, images, plan, seed, progress))

    def _add_seed(self, bench: Bench) -> None:
        def seconds_to_mark() -> float:
            return self._seconds_to_embed / len(self._plan.seeds) + self._estimator.probes(2)

        marking = self._step(
            bench.seed, "fingerprint", ["mark"], Marking, bench.marking, seconds_to_mark
        )
        for defence in self._plan.defences:
            self._trials[defence].append(self._add_trial(bench, defence, marking))
        for budget in self._plan.budgets:
            seconds = partial(self._estimator.floor, budget, bench.thieves.schedule(budget).epochs)
            title, decisive = f"floor, {budget:,} images", ["floor", self._thieving, budget]
            measure = partial(bench.floor, budget)
            self._floors.append(self._step(bench.seed, title, decisive, Floor, measure, seconds))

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
        fitter = fitting.Fitter(
            self._encoder, lambda: bench.owned, plan, bench.seed, bench.progress
        )

        def seconds() -> float:
            if part in fitting.ADAPTERS:
                return estimator.adapter(IMAGES_TO_SEE * plan.effort)
            return estimator.probes(0 if ":" in part else 3)

        measure = partial(fitter.fit, part, self._folder_for(part, bench.seed, decisive))
        return self._step(bench.seed, f"fitting {part}", decisive, Setting, measure, seconds)

    def _add_trial(self, bench: Bench, defence: str, marking: Step[Marking]) -> _TrialSteps:
        plan, largest = self._plan, self._plan.budgets[-1]
        parts = [self._add_part(bench, part) for part in parts_of(defence)]
        served = [part.path.stem for part in parts]

        def add_theft(thief: Thief, budget: int) -> Step[Copy]:
            recipe = (
                self._attacks[thief.attack].recipe if thief.attack in plan.attacks else thief.attack
            )
            return self._step(
                bench.seed,
                f"{defence}, thief: {thief.name}, {budget:,} queries",
                [served, self._thieving, recipe, asdict(thief), budget],
                Copy,
                lambda: bench.theft(marking.result().mark, stacked(parts), thief, budget),
                partial(self._estimator.theft, budget, bench.thieves.schedule(budget).epochs),
            )

        customers = self._step(
            bench.seed,
            f"{defence}, customers",
            [served, largest],
            Customers,
            lambda: bench.customers(marking.result().mark, stacked(parts)),
            partial(self._estimator.customers, largest),
        )
        runs = [(Thief(each, each), budget) for each in plan.attacks for budget in plan.budgets]
        # Most adaptive thieves build on the default attack, so it is what they are compared with.
        others = [Thief(DEFAULT_ATTACK), *adaptive_thieves(defence)]
        runs += [(thief, largest) for thief in others]
        thefts = {(thief.name, budget): add_theft(thief, budget) for thief, budget in runs}
        return _TrialSteps(parts, customers, thefts)

    def _present(self, findings: Audit) -> tuple[str, list[str | Table]]:
        return render_report(findings), describe(findings)

    def _record(self) -> Audit:
        plan = self._plan
        trials = [
            Trial(
                defence=defence,
                settings=[stacked(each.parts) for each in by_seed],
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
