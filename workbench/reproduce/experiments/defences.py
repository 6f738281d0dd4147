"""Experiments on an encoder's defences and attacks, among them Table 5 of Wu et al. (2024)."""

from collections.abc import Sequence

from attacker_client.adaptive.tactics import DEFAULT_ATTACK
from workbench.audit.plan import NO_DEFENCE, adaptive_thieves
from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES, ImageSlice
from workbench.reproduce.design import Bars, Cell, Design, Table, Trend, p_cell
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.audit import AuditOptions, AuditStep
from workbench.reproduce.steps.models import RESNET18, EmmaOptions, EmmaStep, ImportStep, ModelStep
from workbench.reproduce.steps.purchases import StealOptions, StealStep

_CONT_STEAL = "cont-steal"
_PROBE = "Linear probe, %"
_INPUT_SIZE, _OWNER_IMAGES, _TEST_IMAGES = 128, 24_000, 6_000
_USUAL_EPOCHS = 30
_CUSTOMER_LOSS = 3
"""The points of accuracy that a defence may cost a customer."""
_THIEF_LOSS = 12
"""The points of accuracy that the paper's defence costs a thief."""


def _victim(setup: ExperimentSetup) -> ModelStep:
    is_paper = setup.preset.name == "paper"
    return setup.victim("cifar10") if is_paper else ImportStep(RESNET18, _INPUT_SIZE)


def _budget(setup: ExperimentSetup) -> int:
    return setup.preset.queries(setup.preset.audited_queries)


def _thief_and_owner_images(setup: ExperimentSetup, dataset: str) -> tuple[ImageSlice, ImageSlice]:
    """Return the thief's queries, and the images that the owner fits defences on.

    Under the `paper` preset the budget is a whole dataset, so the two overlap.
    """
    take, owned = setup.datasets.take, setup.preset.images(_OWNER_IMAGES)
    stop = None if setup.preset.name == "paper" else _budget(setup)
    queries = take(dataset, 0, stop, "unlabeled")
    is_one_part = queries.sha256 == take(dataset, 0, None).sha256
    start = stop if stop and is_one_part else 0
    return queries, take(dataset, start, start + owned, labelled=True, at_most=True)


def _audit(
    setup: ExperimentSetup, dataset: str, defence: str, attacks: Sequence[str] = (_CONT_STEAL,)
) -> AuditStep:
    preset = setup.preset
    options = AuditOptions(
        attacks=list(attacks),
        defences=[defence],
        budgets=[_budget(setup)],
        architecture=preset.architecture,
        effort=preset.effort(),
        thief_effort=preset.copy_epochs and preset.effort(preset.copy_epochs / _USUAL_EPOCHS),
    )
    if preset.encoder_max_drop:
        options["max_drop"] = preset.encoder_max_drop
    queries, owned = _thief_and_owner_images(setup, dataset)
    tested = setup.test_images(dataset, _TEST_IMAGES)
    return AuditStep(_victim(setup), queries, owned, tested, options)


def _thieves_of(defence: str) -> list[str]:
    """Return the names of the thieves that an audit sends against a defence."""
    return [_CONT_STEAL, DEFAULT_ATTACK, *(each.name for each in adaptive_thieves(defence))]


def _scale_notes(setup: ExperimentSetup) -> list[str]:
    pretrained = f"The victim is an ImageNet ResNet-18, at {_INPUT_SIZE} pixels."
    loss = setup.preset.encoder_max_drop or _CUSTOMER_LOSS
    return [
        setup.describe_victim() if setup.preset.name == "paper" else pretrained,
        f"A thief has {_budget(setup):,} queries from the dataset that it is tested on, and trains "
        f"`{setup.preset.architecture}`. Defences are fitted to a loss of {loss} points.",
    ]


def table_5(setup: ExperimentSetup) -> Design:
    """Declare Table 5: what EMMA's adapter costs an encoder's customers and its thieves."""
    paper_rows = {
        "fashion": (83.81, 68.02, 81.26, 56.14),
        "cifar10": (88.47, 84.29, 85.24, 71.81),
        "stl10": (77.61, 72.10, 74.09, 60.03),
    }
    figures = ("none: probe", f"none: {_CONT_STEAL}", "emma: probe", f"emma: {_CONT_STEAL}")
    header = ["Dataset", "Victim", "Cont-Steal", "Victim + EMMA", "Cont-Steal + EMMA"]
    rows, beyond, expected = {}, {}, []
    bars: dict[str, Cell] = {}
    thieves: dict[str, list[Cell]] = {name: [] for name in _thieves_of("emma")}
    for dataset, row in paper_rows.items():
        audit, title = _audit(setup, dataset, "emma"), TITLES[dataset]
        cells = rows[title] = [Cell(audit, *each) for each in zip(figures, row, strict=True)]
        knn, best, emma_knn, emma_best = beyond[title] = [
            Cell(audit, f"{defence}: {name}")
            for defence in (NO_DEFENCE, "emma")
            for name in ("knn", "best thief")
        ]
        for thief in thieves:
            thieves[thief] += [Cell(audit, f"emma: {thief}"), p_cell(audit, f"emma: {thief}, p")]
        victim, copy, emma_victim, emma_copy = cells
        expected += [
            trends.loses(f"{title}: the probe loses at most 4 points", victim, emma_victim, most=4),
            trends.loses(f"{title}: Cont-Steal loses at least 10", copy, emma_copy, least=10),
            trends.loses(f"{title}: kNN loses at most 4", knn, emma_knn, most=4),
            trends.loses(f"{title}: the best thief loses at least 10", best, emma_best, least=10),
        ]
        bars |= {f"{title}: {name}": cell for name, cell in zip(header[1:], cells, strict=True)}
    beyond_header = ["Dataset", "kNN", "Best thief", "kNN + EMMA", "Best thief + EMMA"]
    scale = [
        *_scale_notes(setup),
        "The paper follows Cont-Steal's setup, and gives neither its encoder, its budget nor its "
        "adapter. Ours is a reconstruction, so only the changes can be compared.",
    ]
    paired = [column for title in rows for column in (title, f"{title} p")]
    tables = [
        Table(_PROBE, header, rows),
        Table("What the paper does not measure", beyond_header, beyond),
        Table("Each thief behind EMMA, and the fingerprint's p", ["Thief", *paired], thieves),
    ]
    return Design(scale, tables, expected, [Bars("accuracy", bars, _PROBE)])


def defences(setup: ExperimentSetup) -> Design:
    """Declare the experiment that tries each defence against thieves who adapt to it."""
    both = ["emma", "noise", "emma-no-offset"]
    tried = {"cifar10": [*both, "emma-neighbours", "emma-adaptive", "coverage"], "fashion": both}
    customers = {"Probe": "probe", "kNN": "knn", "Two classes": "narrow probe"}
    header = ["Answers", *customers, "Cont-Steal", "Best thief", "Recall@10", "Floor"]
    tables, plots = [], []
    expected: list[Trend] = []
    for dataset, names in tried.items():
        rows, thieves, title = {}, {}, TITLES[dataset]
        for defence in (NO_DEFENCE, *names):
            audit = _audit(setup, dataset, names[0] if defence == NO_DEFENCE else defence)
            figures = (*customers.values(), _CONT_STEAL, "best thief")
            rows[defence] = [Cell(audit, f"{defence}: {each}") for each in figures]
            rows[defence] += [Cell(audit, f"{defence}: recall", form=2), Cell(audit, "floor")]
            for thief in _thieves_of(defence):
                cell = f"{defence}: {thief}"
                thieves[cell] = [Cell(audit, cell), p_cell(audit, f"{cell}, p")]
        summary = Table(f"{title}, in percent", header, rows)
        each_thief = Table(f"{title}, by thief", ["Thief", "Probe", "Fingerprint p"], thieves)
        knn, best = summary.column("kNN"), summary.column("Best thief")
        for name in names:
            cheap = f"{title}: {name} costs kNN at most {_CUSTOMER_LOSS} points"
            useful = f"{title}: {name} costs the best thief {_THIEF_LOSS}"
            expected.append(trends.loses(cheap, knn[NO_DEFENCE], knn[name], most=_CUSTOMER_LOSS))
            expected.append(trends.loses(useful, best[NO_DEFENCE], best[name], least=_THIEF_LOSS))
        tables += [summary, each_thief]
        plots.append(Bars(dataset, each_thief.column("Probe"), f"{_PROBE}, on {title}"))
    return Design(_scale_notes(setup), tables, expected, plots)


def attacks(setup: ExperimentSetup) -> Design:
    """Declare the experiment that compares the attacks on an undefended encoder."""
    names = [DEFAULT_ATTACK, "neighbours", "stolen-encoder", _CONT_STEAL, "mse", "infonce"]
    audit = _audit(setup, "cifar10", NO_DEFENCE, names)
    rows = {name: [Cell(audit, f"none: {name}")] for name in names}
    table = Table("On CIFAR-10", ["Attack", _PROBE], rows)
    default, *others = table.cells(_PROBE)
    trend = trends.apart("The default attack is the best", [default], others)
    plot = Bars("probe", table.column(_PROBE), _PROBE)
    return Design(_scale_notes(setup), [table], [trend], [plot])


def transfer(setup: ExperimentSetup) -> Design:
    """Declare the experiment that tries EMMA against an architecture it was not fitted to."""
    preset, victim = setup.preset, _victim(setup)
    queries, owned = _thief_and_owner_images(setup, "cifar10")
    epochs = preset.repeats(preset.copy_epochs or 12)
    options = StealOptions(attack=_CONT_STEAL, architecture="resnet10t", epochs=epochs)
    fitting = EmmaOptions(effort=preset.effort())
    if preset.encoder_max_drop:
        fitting["max_drop"] = preset.encoder_max_drop
    before, after = (
        Cell(setup.linear_probe(StealStep(served, queries, options), "cifar10"), "linear_probe")
        for served in (victim, EmmaStep(victim, owned, fitting))
    )
    rows = {NO_DEFENCE: [before], "emma": [after]}
    table = Table("Cont-Steal on CIFAR-10", ["Answers", _PROBE], rows)
    thief = "The thief trains `resnet10t`, which is not the adapter's surrogate."
    trend = trends.loses(f"EMMA costs it {_THIEF_LOSS} points", before, after, least=_THIEF_LOSS)
    plot = Bars("probe", table.column(_PROBE), _PROBE)
    return Design([_scale_notes(setup)[0], thief], [table], [trend], [plot])
