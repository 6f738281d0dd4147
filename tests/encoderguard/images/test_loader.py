import gzip
import json
import shutil
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from encoderguard import load_images
from encoderguard.errors import DataError
from encoderguard.images import scratch
from encoderguard.images.loader import SAMPLE_FILE
from encoderguard.images.preprocessing import Preprocessing
from tests.harness.samples import encode, pixels_of, random_images, write_files

IMAGES = random_images(6)
GREY = IMAGES[..., [0, 0, 0]]
LABELS = [0, 0, 0, 1, 1, 1]
NAMES = ["cat"] * 3 + ["dog"] * 3


@pytest.fixture
def folder(tmp_path):
    files = {f"{NAMES[i]}/{i}.PNG": encode(image) for i, image in enumerate(IMAGES)}
    return write_files(tmp_path / "my pets", files)


def assert_loads(data, labels, expected=IMAGES):
    images = load_images(data)
    assert np.array_equal(pixels_of(images), expected)
    assert (None if images.labels is None else images.labels.tolist()) == labels


def test_sub_folders_are_labels(folder):
    assert_loads(folder, NAMES)
    assert_loads(folder / "cat", None, IMAGES[:3])


def test_hidden_files_are_ignored_and_other_non_images_get_one_warning(folder, caplog):
    others = [".DS_Store", "__MACOSX/cat/._0.PNG", "cat/Thumbs.db", "notes.txt", "dog/list.csv"]
    write_files(folder, dict.fromkeys(others, b"x"))
    (folder / "dog" / "loop").symlink_to(folder)
    (folder / "dog/5.PNG").rename(folder / "dog/5")
    assert_loads(folder, NAMES)
    assert [record.getMessage()[:14] for record in caplog.records] == ["Skipped 2 file"]


@pytest.mark.parametrize("pattern", ["*", "*/", "**", "**/*", "*/*.PNG", "**/*.PNG", "**/**/*"])
def test_a_glob_gives_each_image_once_with_its_label(folder, pattern):
    assert_loads(f"{folder}/{pattern}", NAMES)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_like_its_folder(folder, tmp_path, kind):
    assert_loads(shutil.make_archive(tmp_path / "pets", kind, folder.parent, folder.name), NAMES)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_gives_its_images_and_labels(tmp_path, save):
    save(tmp_path / "set.npz", images=IMAGES, labels=np.array(LABELS)[:, None])
    assert_loads(tmp_path / "set.npz", LABELS)


def test_an_npy_loads_in_either_memory_order_and_in_grey(tmp_path):
    np.save(tmp_path / "f.npy", np.asfortranarray(IMAGES))
    np.save(tmp_path / "grey.npy", IMAGES[..., 0])
    assert_loads(tmp_path / "f.npy", None)
    assert_loads(tmp_path / "grey.npy", None, GREY)


def write_parquet(path, rows, *, described=True):
    cells = [{"bytes": encode(image), "path": None} for image in IMAGES[rows]]
    label = "kind" if described else "label"
    table = pa.table({"id": range(len(cells)), label: LABELS[rows], "picture": cells})
    features = {"picture": {"_type": "Image"}, label: {"_type": "ClassLabel", "names": ["a", "b"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata if described else None), path, 2)


@pytest.mark.parametrize("described", [True, False])
def test_a_parquet_glob_is_joined_and_sliced_across_files(tmp_path, described):
    write_parquet(tmp_path / "train-0.parquet", slice(0, 3), described=described)
    write_parquet(tmp_path / "train-1.parquet", slice(3, 6), described=described)
    assert_loads(f"{tmp_path}/train-*.parquet", LABELS)
    assert_loads(f"{tmp_path}/train-*.parquet[2:5]", LABELS[2:5], IMAGES[2:5])


def test_a_folder_of_parquet_files_gives_one_part(tmp_path):
    write_files(tmp_path, {"README.md": b"A dataset.", "data/.keep": b"", "other/.keep": b""})
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", slice(0, 2))
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", slice(2, 4))
    write_parquet(tmp_path / "data/validation.parquet", slice(4, 6))
    assert_loads(tmp_path, LABELS[:4], IMAGES[:4])
    assert_loads(f"{tmp_path}#validation[1:]", LABELS[5:], IMAGES[5:])
    with pytest.raises(DataError, match="no part 'test'\\. Add #train or #validation"):
        load_images(f"{tmp_path}#test")
    write_parquet(tmp_path / "other/train.parquet", slice(None))
    with pytest.raises(DataError, match="more than one dataset"):
        load_images(tmp_path)


def test_a_parquet_table_beside_images_is_skipped(folder):
    write_parquet(folder / "train.parquet", slice(0, 2))
    assert_loads(folder, NAMES)


def write_idx(folder, part, rows, suffix=""):
    count, pack = len(LABELS[rows]), gzip.compress if suffix else bytes
    images = struct.pack(">4I", 0x803, count, 8, 8) + IMAGES[rows, ..., 0].tobytes()
    labels = struct.pack(">2I", 0x801, count) + bytes(LABELS[rows])
    files = {f"{part}-images-idx3-ubyte": images, f"{part}-labels-idx1-ubyte": labels}
    write_files(folder, {name + suffix: pack(content) for name, content in files.items()})


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_finds_its_labels(tmp_path, suffix):
    write_idx(tmp_path, "t10k", slice(None), suffix)
    assert_loads(tmp_path / f"t10k-images-idx3-ubyte{suffix}", LABELS, GREY)


def test_a_folder_of_idx_files_gives_one_part_once(tmp_path):
    for suffix in ("", ".gz"):  # torchvision keeps both.
        write_idx(tmp_path / "raw", "train", slice(0, 4), suffix)
        write_idx(tmp_path / "raw", "t10k", slice(4, 6), suffix)
    assert_loads(tmp_path, LABELS[:4], GREY[:4])
    assert_loads(f"{tmp_path}#test", LABELS[4:], GREY[4:])


@pytest.mark.parametrize(
    ("suffix", "rows"),
    [("[:2]", [0, 1]), ("[4:]", [4, 5]), ("[-1:99]", [5]), ("[1::3]", [1, 4]), ("[:2:]", [0, 1])],
)
def test_slices_are_like_pythons(folder, suffix, rows):
    assert_loads(f"{folder}{suffix}", [NAMES[row] for row in rows], IMAGES[rows])


@pytest.mark.parametrize("step", [0, -1])
def test_a_slice_only_steps_forwards(folder, step):
    with pytest.raises(DataError, match="must be 1 or more"):
        load_images(f"{folder}[::{step}]")


def test_a_name_that_looks_like_a_slice_is_a_name(folder):
    assert_loads(folder.rename(folder.with_name("pets[1:2]")), NAMES)


def test_the_sample_is_small_and_has_its_licence():
    sample = load_images("sample")
    assert len(sample) == 17_500
    assert sample[0].shape == (28, 28, 3)
    assert len(set(sample.labels)) == 10
    assert SAMPLE_FILE.stat().st_size <= 8_000_000
    assert "Zalando" in SAMPLE_FILE.with_name("LICENSE").read_text()


def test_a_set_past_the_memory_limit_goes_through_disk(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 10)
    images = load_images(shutil.make_archive(tmp_path / "pets", "gztar", folder))
    prepared = Preprocessing.square(8).prepare_all(images)
    assert isinstance(prepared, np.memmap)
    assert np.array_equal(prepared, IMAGES)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (IMAGES / 255, "must be uint8"),
        (IMAGES.transpose(0, 3, 1, 2), "channels first"),
        (IMAGES[:0], "no pixels"),
        (IMAGES.reshape(6, -1), "must be N×H×W"),
        (np.array([{}]), "Python objects"),
    ],
)
def test_a_wrong_array_is_explained(tmp_path, array, cause):
    np.save(tmp_path / "set.npy", array)
    with pytest.raises(DataError, match=cause):
        load_images(tmp_path / "set.npy")


def test_data_that_is_missing_empty_or_malformed_is_explained(tmp_path, folder):
    (tmp_path / "empty").mkdir()
    write_files(tmp_path, {"docs/notes.txt": b"hello", "nothing": b""})
    np.savez(tmp_path / "names.npz", a=IMAGES, b=LABELS)
    np.savez(tmp_path / "short.npz", images=IMAGES, labels=LABELS[:2])
    causes = {
        "empty": "holds no images",
        "docs": "only other files such as notes.txt",
        "docs/notes.txt": "not a known kind of DATA",
        "nothing": "not a known kind of DATA",
        "missing": "No file or folder matches",
        "names.npz": "holds the arrays a, b",
        "short.npz": "one label for each image",
        "my pets[9:12]": "has 6 images",
        "my pets#test": "has no parts",
    }
    for name, cause in causes.items():
        with pytest.raises(DataError, match=cause):
            load_images(f"{tmp_path}/{name}")


@pytest.mark.parametrize("name", ["set.npy", "set.npz", "set.parquet", "set.zip", "set.tar.gz"])
def test_the_error_for_a_download_cut_short_names_it(tmp_path, folder, name):
    np.save(tmp_path / "set.npy", IMAGES)
    np.savez(tmp_path / "set.npz", images=IMAGES)
    write_parquet(tmp_path / "set.parquet", slice(None))
    for kind in ("zip", "gztar"):
        shutil.make_archive(tmp_path / "set", kind, folder)
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match=f"Cannot read .*{name}"):
        load_images(path)
