"""What every command that takes DATA says of it, and leaves out of it."""

import numpy as np
import pytest
import typer

from encoderguard import load_encoder, load_images
from encoderguard.terminal.options import DATA_HELP
from tests.harness.samples import encode, random_images, write_files
from tests.workbench.test_commands import leaves
from workbench.cli import commands


@pytest.fixture
def pets(tmp_path):
    images = random_images(9, 32, 32)
    files = {f"{('cat', 'dog')[n % 2]}/{n}.png": encode(images[n]) for n in range(8)}
    return write_files(tmp_path / "pets", files | {"cover.png": encode(images[8])})


def test_every_command_that_takes_data_can_skip_unreadable_images():
    root, lacking, readers = typer.main.get_command(commands), [], 0
    for path in leaves(root):
        command = root
        for name in path:
            command = command.commands[name]
        if any("DATA" in (each.metavar or "") or each.help == DATA_HELP for each in command.params):
            readers += 1
            lacking += [path] * all(each.name != "skip_unreadable" for each in command.params)
    assert readers > 10
    assert lacking == []


def test_a_command_says_in_one_line_what_it_found(cli, bundle, pets):
    lines = cli.run("embed", bundle, "pets", "--out", "rows.npy").err.splitlines()
    assert lines[0] == "pets: 9 images in 2 classes, 1 without a label (image files)."


def test_an_unreadable_image_is_an_error_whose_advice_works(cli, bundle, pets):
    expected = load_encoder(bundle).embed(load_images(pets))
    np.save("mine.npy", expected)
    write_files(pets, {"cat/1.jpg": b"<html>Not found</html>"})
    embed = ["embed", bundle, "pets", "--out", "rows.npy"]
    check = ["import", bundle, "--check", "pets", "--expect", "mine.npy", "--out", "copy"]
    assert "add --skip-unreadable" in cli.refusal(*embed)
    for command in (embed, check):
        finished = cli.run(*command, "--skip-unreadable")
        assert finished.status == 0
        assert "cat/1.jpg" in finished.err
    assert np.array_equal(np.load("rows.npy"), expected)


def test_an_image_beside_the_class_folders_is_left_out_where_labels_are_needed(cli, bundle, pets):
    fitted = cli.run("classifier", bundle, "pets", "--out", "head")
    measured = cli.run("evaluate", "head", "--train", "pets", "--test", "pets")
    for finished in (fitted, measured):
        assert finished.status == 0, finished.err
        assert "no label for 1 of its 9 images, such as cover.png" in finished.err
