"""An encoder's defences and attacks, with Table 5 of Wu et al. (2024)."""

from collections.abc import Sequence

from attacker_client.adaptive.tactics import DEFAULT_ATTACK
from workbench.audit.plan import NO_DEFENCE, adaptive_thieves
from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES, Images
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.sheet import Bars, Cell, Sheet, Table, Trend, p_cell
from workbench.reproduce.steps.auditing import Audited
from workbench.reproduce.steps.buying import Stolen
from workbench.reproduce.steps.encoders import Adapted, Made, Seller
from workbench.runtime.flags import flags

_PLAIN = "cont-steal"
_PROBE = "Linear probe, %"
_INPUT_SIZE, _OWNED, _TESTED = 128, 24_000, 6_000
_USUAL_EPOCHS = 30
_ALLOWED, _AIM = 3, 12
"""In points: what a customer may lose, and what the paper takes from a thief."""


def _victim(cast: ExperimentSetup) -> Made:
    return cast.victim("cifar10") if cast.preset.name == "paper" else cast.pretrained(_INPUT_SIZE)


def _budget(cast: ExperimentSetup) -> int:
    return cast.preset.queries(cast.preset.audited_queries)


def _shares(cast: ExperimentSetup, dataset: str) -> tuple[Images, Images]:
    """The thief's and the owner's. The paper's budget is a whole dataset, so there they overlap."""
    take, owned = cast.shelf.take, cast.preset.images(_OWNED)
    stop = None if cast.preset.name == "paper" else _budget(cast)
    queries = take(dataset, 0, stop, "unlabeled")
    is_one_part = queries.sha256 == take(dataset, 0, None).sha256
    start = stop if stop and is_one_part else 0
    return queries, take(dataset, start, start + owned, labelled=True, at_most=True)


def _audit(
    cast: ExperimentSetup, dataset: str, defence: str, attacks: Sequence[str] = (_PLAIN,)
) -> Audited:
    preset = cast.preset
    options = flags(
        attack=list(attacks),
        defence=defence,
        budgets=_budget(cast),
        arch=preset.architecture,
        effort=preset.effort(),
        thief_effort=preset.copy_epochs and preset.effort(preset.copy_epochs / _USUAL_EPOCHS),
    )
    return Audited(_victim(cast), *_shares(cast, dataset), cast.tested(dataset, _TESTED), options)


def _thieves_of(defence: str) -> list[str]:
    return [_PLAIN, DEFAULT_ATTACK, *(each.name for each in adaptive_thieves(defence))]


def _scale(cast: ExperimentSetup) -> list[str]:
    pretrained = f"The victim is an ImageNet ResNet-18, at {_INPUT_SIZE} pixels."
    return [
        cast.describe_victim() if cast.preset.name == "paper" else pretrained,
        f"A thief has {_budget(cast):,} queries from the dataset that it is tested on, and trains "
        f"`{cast.preset.architecture}`. Defences are fitted to a loss of {_ALLOWED} points.",
    ]


def table_5(cast: ExperimentSetup) -> Sheet:
    papers = {
        "fashion": (83.81, 68.02, 81.26, 56.14),
        "cifar10": (88.47, 84.29, 85.24, 71.81),
        "stl10": (77.61, 72.10, 74.09, 60.03),
    }
    figures = ("none: probe", f"none: {_PLAIN}", "emma: probe", f"emma: {_PLAIN}")
    header = ["Dataset", "Victim", "Cont-Steal", "Victim + EMMA", "Cont-Steal + EMMA"]
    rows, beyond, found = {}, {}, []
    bars: dict[str, Cell] = {}
    thieves: dict[str, list[Cell]] = {name: [] for name in _thieves_of("emma")}
    for dataset, row in papers.items():
        audit, title = _audit(cast, dataset, "emma"), TITLES[dataset]
        cells = rows[title] = [Cell(audit, *each) for each in zip(figures, row, strict=True)]
        knn, best, adapted_knn, adapted_best = beyond[title] = [
            Cell(audit, f"{defence}: {name}")
            for defence in (NO_DEFENCE, "emma")
            for name in ("knn", "best thief")
        ]
        for thief in thieves:
            thieves[thief] += [Cell(audit, f"emma: {thief}"), p_cell(audit, f"emma: {thief}, p")]
        victim, copy, adapted, adapted_copy = cells
        found += [
            trends.loses(f"{title}: the probe loses at most 4 points", victim, adapted, most=4),
            trends.loses(f"{title}: Cont-Steal loses at least 10", copy, adapted_copy, least=10),
            trends.loses(f"{title}: kNN loses at most 4", knn, adapted_knn, most=4),
            trends.loses(
                f"{title}: the best thief loses at least 10", best, adapted_best, least=10
            ),
        ]
        bars |= {f"{title}: {name}": cell for name, cell in zip(header[1:], cells, strict=True)}
    theirs = ["Dataset", "kNN", "Best thief", "kNN + EMMA", "Best thief + EMMA"]
    scale = [
        *_scale(cast),
        "The paper follows Cont-Steal's setup, and gives neither its encoder, its budget nor its "
        "adapter. Ours is a reconstruction, so only the changes can be compared.",
    ]
    paired = [column for title in rows for column in (title, f"{title} p")]
    tables = [
        Table(_PROBE, header, rows),
        Table("What the paper does not measure", theirs, beyond),
        Table("Each thief behind EMMA, and the fingerprint's p", ["Thief", *paired], thieves),
    ]
    return Sheet(scale, tables, found, [Bars("accuracy", bars, _PROBE)])


def defences(cast: ExperimentSetup) -> Sheet:
    both = ["emma", "noise", "emma-no-offset"]
    tried = {"cifar10": [*both, "emma-neighbours", "emma-adaptive", "coverage"], "fashion": both}
    customers = {"Probe": "probe", "kNN": "knn", "Two classes": "narrow probe"}
    header = ["Answers", *customers, "Cont-Steal", "Best thief", "Recall@10", "Floor"]
    tables, plots = [], []
    found: list[Trend] = []
    for dataset, names in tried.items():
        rows, thieves, title = {}, {}, TITLES[dataset]
        for defence in (NO_DEFENCE, *names):
            audit = _audit(cast, dataset, names[0] if defence == NO_DEFENCE else defence)
            figures = (*customers.values(), _PLAIN, "best thief")
            rows[defence] = [Cell(audit, f"{defence}: {each}") for each in figures]
            rows[defence] += [Cell(audit, f"{defence}: recall", form=2), Cell(audit, "floor")]
            for thief in _thieves_of(defence):
                cell = f"{defence}: {thief}"
                thieves[cell] = [Cell(audit, cell), p_cell(audit, f"{cell}, p")]
        summary = Table(f"{title}, in percent", header, rows)
        each_thief = Table(f"{title}, by thief", ["Thief", "Probe", "Fingerprint p"], thieves)
        knn, best = summary.column("kNN"), summary.column("Best thief")
        for name in names:
            keeps = f"{title}: {name} costs kNN at most {_ALLOWED} points"
            stops = f"{title}: {name} costs the best thief {_AIM}"
            found.append(trends.loses(keeps, knn[NO_DEFENCE], knn[name], most=_ALLOWED))
            found.append(trends.loses(stops, best[NO_DEFENCE], best[name], least=_AIM))
        tables += [summary, each_thief]
        plots.append(Bars(dataset, each_thief.column("Probe"), f"{_PROBE}, on {title}"))
    return Sheet(_scale(cast), tables, found, plots)


def attacks(cast: ExperimentSetup) -> Sheet:
    default, *others = (DEFAULT_ATTACK, "neighbours", "stolen-encoder", _PLAIN, "mse", "infonce")
    audit = _audit(cast, "cifar10", NO_DEFENCE, [default, *others])
    rows = {name: [Cell(audit, f"none: {name}")] for name in (default, *others)}
    table = Table("On CIFAR-10", ["Attack", _PROBE], rows)
    best = trends.apart(
        "The default attack is the best", rows[default], table.cells(_PROBE, others)
    )
    return Sheet(_scale(cast), [table], [best], [Bars("probe", table.column(_PROBE), _PROBE)])


def transfer(cast: ExperimentSetup) -> Sheet:
    preset, victim = cast.preset, _victim(cast)
    queries, owned = _shares(cast, "cifar10")
    options = flags(attack=_PLAIN, arch="resnet10t", epochs=preset.times(preset.copy_epochs or 12))
    sellers: dict[str, Seller] = {
        NO_DEFENCE: victim,
        "emma": Adapted(victim, owned, flags(effort=preset.effort())),
    }
    rows = {
        name: [Cell(cast.probe(Stolen(seller, queries, options), "cifar10"), "linear_probe")]
        for name, seller in sellers.items()
    }
    table = Table("Cont-Steal on CIFAR-10", ["Answers", _PROBE], rows)
    return Sheet(
        [_scale(cast)[0], "The thief trains `resnet10t`, which is not the adapter's surrogate."],
        [table],
        [trends.loses(f"EMMA costs it {_AIM} points", *table.cells(_PROBE), least=_AIM)],
        [Bars("probe", table.column(_PROBE), _PROBE)],
    )
