"""The fingerprint in what a rival really shows: a search, cheaper vectors or a classifier."""

from collections.abc import Mapping
from dataclasses import replace

from workbench.reproduce import trends
from workbench.reproduce.design import Bars, Cell, Design, Table, p_cell
from workbench.reproduce.experiments import markets
from workbench.reproduce.experiments.markets import MARKS, PUBLIC_MODELS, Market, Rows
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.products import Form, Product
from workbench.reproduce.steps.checks import CheckStep, FileClaimStep
from workbench.reproduce.steps.models import SIGLIP, ImportStep
from workbench.reproduce.steps.rivals import CLASSIFIERS, HIDDEN_UNITS, ProbabilitiesStep

_STRICT_LEVEL = 1e-6
_OTHER_BACKBONE = "ResNet-50"
_FEW_QUERIES = 500
_SIGLIP_SIZE, _SIGLIP_OWNER_IMAGES, _SIGLIP_TEST_IMAGES = 112, 4_000, 2_000
_CHEAPER_FORMS: dict[str, Form] = {"Bits": "bits", "int8": "int8", "The first quarter": "quarter"}


def _reseller_rows(market: Market, images: int, searches: int) -> Rows:
    """Return the rows of a rival who shows bought answers, as a search or in a cheaper form."""
    bought, search = market.bought(market.probes), market.search(searches)
    rows = {f"{search.searches} searches among {search.images:,}": market.row(bought, search)}
    for name, form in _CHEAPER_FORMS.items():
        rows[f"{name}, of {images:,} images"] = market.row(bought, Product(form, images))
    return rows


def _classifier_rows(market: Market, form: Form) -> Rows:
    """Return the rows of classifiers that were trained on bought answers, and run on them."""
    shown, training = market.bought(market.probes), market.bought(market.queries)
    return {
        f"A classifier's {form}: {kind}": market.row(
            ProbabilitiesStep(shown, training, kind), Product(form)
        )
        for kind in CLASSIFIERS
    }


def _copy_rows(market: Market, backbone: str, queries: int) -> Rows:
    """Return the rows of a copy on a frozen backbone. Its vectors come first."""
    own, other = PUBLIC_MODELS[backbone], PUBLIC_MODELS[_OTHER_BACKBONE]
    copy = market.frozen_copy(own, market.bought(market.queries), queries)
    rows = {
        "vectors": market.row(copy),
        "bits": market.row(copy, Product("bits")),
        "search, with its backbone in the panel": market.row(
            copy, Product("search"), panel=[own, other]
        ),
        "search, with a panel that lacks it": market.row(copy, Product("search"), panel=[other]),
    }
    return {f"A copy from {queries:,} queries: {name}": row for name, row in rows.items()}


def _design(
    by_victim: Mapping[str, tuple[Mapping[str, Market], str]], test_images: int, notes: list[str]
) -> Design:
    """Declare a table for each victim and mark. A victim comes with its thief's backbone."""
    tables, costs = [], {}
    for victim, (by_mark, backbone) in by_victim.items():
        for mark, market in by_mark.items():
            preset = market.setup.preset
            resold = _reseller_rows(market, preset.images(1_000), 300)
            classifiers = _classifier_rows(market, "probabilities")
            copied = _copy_rows(market, backbone, len(market.queries))
            rows = {
                **resold,
                **_reseller_rows(market, 100, 50),
                **classifiers,
                **_classifier_rows(market, "labels"),
                **copied,
                **_copy_rows(market, backbone, preset.queries(_FEW_QUERIES)),
                f"The copy's public backbone, {backbone}": market.baseline(PUBLIC_MODELS[backbone]),
                "The victim, unmarked": market.baseline(market.registration.victim),
            }
            tables.append(markets.suspects_table(f"{victim}, with {mark}", rows))
            costs[f"{victim}, with {mark}"] = market.costs(test_images)
    # Every table's rows have the same names, so the last table's stand for all.
    vectors, _, in_panel, _ = copied
    cost = markets.costs_table(costs)
    resellers = "A reseller's search, bits, int8 and first quarter, at the larger size"
    expected = [
        trends.at_least("Customers keep a cosine of 0.995", cost.cells("Cosine"), 0.995),
        trends.at_least("Customers keep a recall@10 of 0.9", cost.cells("Recall@10"), 0.9),
        markets.reach(resellers, tables, list(resold), _STRICT_LEVEL),
        markets.named(resellers, tables, list(resold)),
        markets.reach("A classifier's probabilities", tables, list(classifiers), _STRICT_LEVEL),
        markets.reach(vectors, tables, [vectors], _STRICT_LEVEL),
        markets.named(vectors, tables, [vectors]),
        markets.reach(in_panel, tables, [in_panel]),
        markets.no_innocent_named(tables),
    ]
    notes = [
        *market.notes(),
        "A reseller buys the answers to the images that it is read on. A search returns an image's "
        "10 nearest. Bits, int8 and the first quarter of the dimensions are as the service makes "
        "them.",
        f"A classifier is trained on the answers to {market.queries} and their labels, and buys "
        f"the answers that it classifies. The MLP has {HIDDEN_UNITS} hidden units.",
        "A copy is a frozen public backbone with a linear head, fitted by ridge regression. Its "
        f"search has each of the {len(market.probes):,} images as a query.",
        "A shadow is an unmarked copy that the owner makes on a public backbone, to predict a "
        f"copy's own errors. The panel of such backbones is {_OTHER_BACKBONE}, with or without the "
        "copy's. Other rows have none. The panels are fixed by the experiment and not uploaded, so "
        "that all rows share one key. `file-claims` commits one.",
        f"The cost is measured on {market.setup.test_images('cifar10', test_images)} of the test "
        "set, which the strength was not set on.",
        *notes,
    ]
    plots = [Bars(str(n), each.column("p"), f"p: {each.title}") for n, each in enumerate(tables, 1)]
    return Design(notes, [cost, *tables], expected, plots)


def _with_each_mark(
    setup: ExperimentSetup, victim: ImportStep, owner_images: int = markets.OWNER_IMAGES
) -> dict[str, Market]:
    return {
        mark: Market.of(setup, victim, embedding_only=embedding_only, owner_images=owner_images)
        for mark, embedding_only in MARKS.items()
    }


def resellers(setup: ExperimentSetup) -> Design:
    """Declare the experiment on products that are built on ResNet-18's and DINOv2's answers."""
    backbones = {"ResNet-18": "DINOv2-small", "DINOv2-small": "ResNet-18"}
    by_victim = {
        victim: (_with_each_mark(setup, PUBLIC_MODELS[victim]), backbone)
        for victim, backbone in backbones.items()
    }
    return _design(by_victim, 5_000, [markets.SIZES_NOTE])


def siglip(setup: ExperimentSetup) -> Design:
    """Declare the same experiment on SigLIP, with which the fingerprint was not tuned."""
    by_mark = _with_each_mark(setup, ImportStep(SIGLIP, _SIGLIP_SIZE), _SIGLIP_OWNER_IMAGES)
    note = (
        f"To save time, SigLIP runs at {_SIGLIP_SIZE} pixels in place of its own 224, and the "
        "owner and the cost have fewer images than in `resellers`. Recall is higher among fewer "
        "images. The ResNets run at 64 pixels."
    )
    return _design({"SigLIP": (by_mark, "ResNet-18")}, _SIGLIP_TEST_IMAGES, [note])


def file_claims(setup: ExperimentSetup) -> Design:
    """Declare the experiment that claims rivals' files, and checks the same outputs in private."""
    victim, backbone = PUBLIC_MODELS["DINOv2-small"], PUBLIC_MODELS["ResNet-18"]
    market = Market.of(setup, victim, owner_images=markets.PROBES)
    market = replace(market, registration=replace(market.registration, shadows=(backbone,)))
    shown, training = market.bought(market.probes), market.bought(market.queries)
    suspects = {
        "A reseller's search": (shown, market.search(300)),
        "A reseller's bits": (shown, Product("bits", setup.preset.images(1_000))),
        "A classifier's probabilities": (
            ProbabilitiesStep(shown, training, "logistic regression"),
            Product("probabilities"),
        ),
        "A copy's search": (market.frozen_copy(backbone, training), Product("search")),
    }
    rows = {}
    for name, (suspect, product) in suspects.items():
        reading = market.reading(suspect, product, panel=[backbone])
        steps = FileClaimStep(reading), CheckStep(reading)
        named = [Cell(each, "named", form=0, summary="total", out_of=1) for each in steps]
        rows[name] = [*(p_cell(each, "p") for each in steps), *named]
    header = ["Suspect", "The claim's p", "The check's p", "Named by the claim", "By the check"]
    table = Table("Claims beside checks", header, rows)
    claimed, checked = map(table.cells, header[1:3])
    agreement = trends.agree("The two p agree", claimed, checked, tolerance=0.01)
    notes = [
        f"DINOv2-small is registered with {market.probes}, 100,000 slots, and ResNet-18 as its "
        f"shadow panel. {markets.SIZES_NOTE} The suspects are those of `resellers`.",
        "A claim uploads the suspect's outputs as a file, and the arbitrator runs the registered "
        "encoder and the panel itself. A check is the private reading that the other experiments "
        "report.",
    ]
    return Design(notes, [table], [agreement], [Bars("p", table.column(header[1]), header[1])])
