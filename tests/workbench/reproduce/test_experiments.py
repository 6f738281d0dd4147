"""What the experiments declare, without running them."""

from dataclasses import replace

import pytest

from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.datasets import TITLES, DatasetLoader, Volume
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import PRESETS
from workbench.reproduce.runner import declare
from workbench.reproduce.scheduling import in_order
from workbench.reproduce.steps.arbitration import Enrolled
from workbench.reproduce.steps.buying import Stolen

TRAINING_IMAGES = {"svhn": 73_257, "stl10": 5_000, "fashion": 60_000}


class FullShelf(DatasetLoader):
    """Datasets of the published sizes, which nothing reads."""

    def __init__(self, names):
        super().__init__({name: name for name in names}, folder=None)

    def _find(self, name, part):
        sizes = {"train": TRAINING_IMAGES.get(name, 50_000), "test": 8_000}
        if part == "unlabeled" and name != "stl10":
            return self._find(name, "train")
        return Volume(name + part, part in sizes, name, range(sizes.get(part, 100_000)))


def options_of(step):
    return dict(zip(step.options[::2], step.options[1::2], strict=True))


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_with_every_dataset_only_imagenet_and_cub_are_left_out(name, preset):
    sheet = declare(name, ExperimentSetup(preset, FullShelf(TITLES)))
    cells = list(sheet.cells())
    assert {cell.lack.split()[0] for cell in cells if cell.lack} <= {"ImageNet", "CUB-200"}
    assert not any(cell.substitutions for cell in cells)
    assert any(cell.paper is not None for cell in cells) == bool(EXPERIMENTS[name].source)
    assert all(len(row) == len(t.header) - 1 for t in sheet.tables for row in t.rows.values())
    assert all(cell in cells for each in sheet.trends for group in each.groups for cell in group)
    assert (bool(sheet.trends), bool(sheet.plots)) == (True, True)


def test_a_cell_is_labelled_for_any_stand_in_that_it_depends_on():
    cast = ExperimentSetup(PRESETS["cpu"], FullShelf(["cifar10", "cifar100", "fashion"]))
    (table,) = declare("di-10", cast).tables
    assert [cell and cell.substitutions for cell in table.rows["Stolen with STL-10"]] == [
        ["CIFAR-100 for STL-10"],
        ["CIFAR-100 for STL-10", "Fashion-MNIST for SVHN"],
        None,
    ]
    assert table.rows["Stolen with CIFAR-10"][0].substitutions == []


def test_a_row_names_a_limit_only_where_its_defence_is_fitted_to_one():
    rows = declare("knockoff", ExperimentSetup(PRESETS["cpu"], FullShelf(TITLES))).tables[0].rows
    assert list(rows)[:5] == ["none", "top-label", "emma at 0.5", "emma at 2", "emma at 5"]
    assert rows["emma at 5"][-1].figure == "emma at 5: knockoff"


def test_the_hardly_trained_copy_takes_thirty_steps():
    table = declare("fingerprint", ExperimentSetup(PRESETS["cpu"], FullShelf(TITLES))).tables[1]
    copy = table.rows["100 queries, `mse`, 30 epochs"][0].step.suspect
    options = options_of(copy)
    assert (options["--epochs"], len(copy.queries) <= options["--batch-size"]) == (30, True)


def test_tables_share_their_steps_and_presets_share_none():
    def names(preset, *experiments):
        cast = ExperimentSetup(preset, FullShelf(TITLES))
        return {s.name for each in experiments for s in in_order(declare(each, cast).steps())}

    cpu = PRESETS["cpu"]
    assert names(cpu, "di-6", "di-9", "di-12") < names(cpu, "di-7", "di-8")
    assert not names(cpu, "di-8") & names(PRESETS["paper"], "di-8")
    assert not names(cpu, "di-8") & names(replace(cpu, fraction=0.5), "di-8")


def test_the_paper_preset_has_the_appendixs_settings():
    cast = ExperimentSetup(PRESETS["paper"], FullShelf(TITLES))
    victim, copy = cast.victim("cifar10"), cast.copy("cifar10", "svhn")
    assert [
        (options_of(each)["--arch"], options_of(each)["--epochs"]) for each in (victim, copy)
    ] == [
        ("resnet34-cifar", 200),
        ("resnet34-cifar", 100),
    ]
    assert len(copy.queries) == len(victim.images.pool) + len(victim.more) == 50_000


@pytest.mark.parametrize("name", ["di-7", "di-8", "power", "fingerprint"])
def test_on_a_cpu_no_thief_has_an_enrolled_image(name):
    steps = in_order(declare(name, ExperimentSetup(PRESETS["cpu"], FullShelf(TITLES))).steps())
    ends = {step.pool.sha256: step.pool.stop for step in steps if isinstance(step, Enrolled)}
    queries = [step.queries for step in steps if isinstance(step, Stolen)]
    assert any(each.sha256 in ends for each in queries)
    assert all(each.start >= ends.get(each.sha256, 0) for each in queries)
