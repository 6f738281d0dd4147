"""What the experiments declare, without running them."""

from dataclasses import replace

import pytest

from benchmarks.step_trial import one_of_each_kind
from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.datasets import TITLES, DatasetLoader, DatasetPart
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import PRESETS
from workbench.reproduce.report.plots import caption_of
from workbench.reproduce.runner import declare
from workbench.reproduce.steps.arbitration import EnrolStep
from workbench.reproduce.steps.audit import AuditStep
from workbench.reproduce.steps.base import StepContext, StepRecord, in_dependency_order
from workbench.reproduce.steps.checks import CheckStep
from workbench.reproduce.steps.models import EmmaStep
from workbench.reproduce.steps.purchases import StealStep
from workbench.reproduce.steps.rivals import FrozenCopyStep, ProbabilitiesStep

TRAINING_IMAGES = {"svhn": 73_257, "stl10": 5_000, "fashion": 60_000}


class FullSizeDatasets(DatasetLoader):
    """Datasets of the published sizes, which nothing reads."""

    def __init__(self, names):
        super().__init__({name: name for name in names}, folder=None)

    def _read_part(self, name, part):
        sizes = {"train": TRAINING_IMAGES.get(name, 50_000), "test": 8_000}
        if part == "unlabeled" and name != "stl10":
            return self._read_part(name, "train")
        return DatasetPart(name + part, part in sizes, name, range(sizes.get(part, 100_000)))


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_with_every_dataset_only_imagenet_and_cub_are_left_out(name, preset):
    design = declare(name, ExperimentSetup(preset, FullSizeDatasets(TITLES)))
    cells = list(design.cells())
    assert {cell.left_out.split()[0] for cell in cells if cell.left_out} <= {"ImageNet", "CUB-200"}
    assert not any(cell.substitutions for cell in cells)
    assert any(cell.paper is not None for cell in cells) == bool(EXPERIMENTS[name].source)
    assert all(len(row) == len(t.header) - 1 for t in design.tables for row in t.rows.values())
    assert all(cell in cells for each in design.trends for group in each.groups for cell in group)
    assert design.trends
    assert design.plots


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_no_two_plots_of_a_page_have_the_same_caption(name):
    plots = declare(name, ExperimentSetup(PRESETS["cpu"], FullSizeDatasets(TITLES))).plots
    assert len({caption_of(plot) for plot in plots}) == len(plots)


def test_a_trial_has_every_class_of_step_and_few_steps():
    setup = ExperimentSetup(PRESETS["paper"], FullSizeDatasets(TITLES))
    steps = in_dependency_order(s for name in EXPERIMENTS for s in declare(name, setup).steps())
    trial = one_of_each_kind(steps)
    assert set(map(type, trial)) == set(map(type, steps))
    assert len(trial) < len(steps) / 10


@pytest.mark.parametrize("limit", [None, 25])
@pytest.mark.parametrize("name", ["emma-5", "defences", "transfer"])
def test_every_adapter_is_fitted_to_the_presets_limit(name, limit):
    preset = replace(PRESETS["paper"], encoder_max_drop=limit)
    setup = ExperimentSetup(preset, FullSizeDatasets(TITLES))
    steps = in_dependency_order(declare(name, setup).steps())
    fitted = [step for step in steps if isinstance(step, AuditStep | EmmaStep)]
    assert {step.options.get("max_drop") for step in fitted} == {limit}


def test_a_claim_on_an_earlier_enrolment_has_no_figure_for_a_later_test(tmp_path, caplog):
    setup = ExperimentSetup(PRESETS["cpu"], FullSizeDatasets(TITLES))
    claim = setup.claim("cifar10", setup.victim("cifar10"))
    context = StepContext(tmp_path, 0, "cpu", None)
    record = StepRecord(title="", machine="", seconds=1, figures={"consistency": -3})
    claim.folder(context).mkdir(parents=True)
    (claim.folder(context) / "step.json").write_bytes(record.to_bytes())
    assert claim.figure("consistency", context) == -3
    assert claim.figure("combined", context) is None
    assert claim.figure("density-calibrated statistic", context) is None
    assert caplog.text.count("choose another --out") == 1
    with pytest.raises(KeyError):
        claim.figure("misspelt", context)


def test_a_cell_is_labelled_for_any_stand_in_that_it_depends_on():
    setup = ExperimentSetup(PRESETS["cpu"], FullSizeDatasets(["cifar10", "cifar100", "fashion"]))
    (table,) = declare("di-10", setup).tables
    assert [cell and cell.substitutions for cell in table.rows["Stolen with STL-10"]] == [
        ["CIFAR-100 for STL-10"],
        ["CIFAR-100 for STL-10", "Fashion-MNIST for SVHN"],
        None,
    ]
    assert table.rows["Stolen with CIFAR-10"][0].substitutions == []


def test_a_row_names_a_limit_only_where_its_defence_is_fitted_to_one():
    rows = (
        declare("knockoff", ExperimentSetup(PRESETS["cpu"], FullSizeDatasets(TITLES)))
        .tables[0]
        .rows
    )
    assert list(rows)[:5] == ["none", "top-label", "emma at 0.5", "emma at 2", "emma at 5"]
    assert rows["emma at 5"][-1].figure == "emma at 5: knockoff"


def test_the_hardly_trained_copy_takes_thirty_steps():
    table = declare(
        "fingerprint", ExperimentSetup(PRESETS["cpu"], FullSizeDatasets(TITLES))
    ).tables[1]
    copy = table.rows["100 queries, `mse`, 30 epochs"][0].step.reading.suspect.model
    assert copy.options["epochs"] == 30
    assert len(copy.queries) <= copy.options["batch_size"]


def test_tables_share_their_steps_and_presets_share_none():
    def names(preset, *experiments):
        setup = ExperimentSetup(preset, FullSizeDatasets(TITLES))
        return {
            s.name
            for each in experiments
            for s in in_dependency_order(declare(each, setup).steps())
        }

    cpu = PRESETS["cpu"]
    assert names(cpu, "di-6", "di-9", "di-12") < names(cpu, "di-7", "di-8")
    assert not names(cpu, "di-8") & names(PRESETS["paper"], "di-8")
    assert not names(cpu, "di-8") & names(replace(cpu, fraction=0.5), "di-8")


def test_the_paper_preset_has_the_appendixs_settings():
    setup = ExperimentSetup(PRESETS["paper"], FullSizeDatasets(TITLES))
    victim, copy = setup.victim("cifar10"), setup.copy("cifar10", "svhn")
    assert victim.options["architecture"] == "resnet34-cifar"
    assert victim.options["epochs"] == 200
    assert copy.options["architecture"] == "resnet34-cifar"
    assert copy.options["epochs"] == 100
    assert len(copy.queries) == len(victim.images.pool) + len(victim.extra_images) == 50_000


@pytest.mark.parametrize("name", ["di-7", "di-8", "power", "fingerprint"])
def test_on_a_cpu_no_thief_has_an_enrolled_image(name):
    steps = in_dependency_order(
        declare(name, ExperimentSetup(PRESETS["cpu"], FullSizeDatasets(TITLES))).steps()
    )
    ends = {step.pool.sha256: step.pool.stop for step in steps if isinstance(step, EnrolStep)}
    queries = [step.queries for step in steps if isinstance(step, StealStep)]
    assert any(each.sha256 in ends for each in queries)
    assert all(each.start >= ends.get(each.sha256, 0) for each in queries)


@pytest.mark.parametrize("name", ["resellers", "siglip", "file-claims", "accounts", "thieves"])
def test_no_suspect_is_read_on_an_image_that_it_trained_on(name):
    steps = in_dependency_order(
        declare(name, ExperimentSetup(PRESETS["cpu"], FullSizeDatasets(TITLES))).steps()
    )
    (probes,) = {step.reading.suspect.shown for step in steps if isinstance(step, CheckStep)}
    trained_on = [step.queries for step in steps if isinstance(step, StealStep)]
    trained_on += [step.answers.shown for step in steps if isinstance(step, FrozenCopyStep)]
    trained_on += [step.training.shown for step in steps if isinstance(step, ProbabilitiesStep)]
    assert min(each.start for each in trained_on) >= probes.stop
