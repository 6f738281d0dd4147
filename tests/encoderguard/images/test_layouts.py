import json
import logging
import pickle
import shutil
import zipfile

import numpy as np
import pytest

from encoderguard import ImageSet, load_images
from encoderguard.errors import DataError
from encoderguard.images.readers.containers import list_zip
from encoderguard.images.readers.image_files import read_image_files
from tests.encoderguard.images import layout_writers as writers
from tests.encoderguard.images.layout_writers import Dataset, hub_shard, parquet_of, tar_of
from tests.harness.samples import encode, pixels_of, random_images, write_files

IMAGES = random_images(6)
FILES = [encode(image) for image in IMAGES]
PETS = Dataset(IMAGES, ["cat"] * 3 + ["dog"] * 3, shard_size=2)
# Some of these are also words for a part or a shard, and some need quotes in a CSV file.
CLASSES = [
    "cat",
    "train",
    "bullet train",
    "café",
    "猫",
    "a, b",
    "x;y",
    "007",
    "00001",
    "St. Bernard",
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    """Write files under `set`. A list of paths gets one image each."""

    def write(files):
        named = files if isinstance(files, dict) else dict(zip(files, FILES, strict=False))
        return write_files(tmp_path / "set", named)

    return write


def warnings_of(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def random_dataset(seed):
    random = np.random.default_rng(seed)
    classes = random.choice(CLASSES, random.integers(2, 5), replace=False).tolist()
    names = classes + random.choice(classes, random.integers(4, 9)).tolist()
    random.shuffle(names)
    return Dataset(random_images(len(names), 32, 32, seed), names, int(random.integers(1, 7)))


@pytest.mark.parametrize("layout", writers.WRITERS)
def test_every_layout_gives_the_same_images_and_classes(tmp_path, layout):
    writer, has_names = writers.WRITERS[layout]
    for seed in range(4):
        data = random_dataset(seed)
        (folder := tmp_path / str(seed)).mkdir()
        loaded = load_images(writer(folder, data))
        classes = data.names if has_names else map(str, data.numbers())
        expected = zip(ImageSet.from_array(data.images).hashes(), classes, strict=True)
        assert sorted(zip(loaded.hashes(), loaded.class_names(), strict=True)) == sorted(
            expected
        ), seed


@pytest.mark.parametrize(
    ("writer", "suffix", "line"),
    [
        (writers.class_folders, "", "6 images in 2 classes (image files)"),
        (writers.class_folders, "[:2]", "2 of 6 images in 1 class (image files)"),
        (writers.split_folders, "#validation", "1 image in 1 class (image files, part valid)"),
        (writers.hub_download, "", "6 images in 2 classes (Parquet files, part train)"),
        (writers.webdataset, "#test", "1 image without labels (tar shards, part test)"),
        (
            writers.webdataset,
            "#all",
            "7 images in 2 classes, 1 without a label (tar shards, parts test and train)",
        ),
    ],
)
def test_one_line_says_what_was_found(tmp_path, caplog, writer, suffix, line):
    writer(tmp_path / "set", PETS)
    with caplog.at_level(logging.INFO, "encoderguard.images.loader"):
        load_images(f"set{suffix}")
    told = [
        (record.name, record.getMessage())
        for record in caplog.records
        if record.levelname == "INFO"
    ]
    assert told == [("encoderguard.images.loader", f"set{suffix}: {line}.")]


@pytest.mark.parametrize(
    ("writer", "suffix", "warning"),
    [
        (writers.class_folders_on_a_nas, "", "Skipped 3 folder(s) in set that a system keeps"),
        (writers.split_folders, "#train", "none of its parts, such as assets/card.png"),
        (writers.hub_download, "#train", "no part of its Parquet files, such as card.png"),
        (
            writers.hub_converted_parquet,
            "",
            "Only the part train of set is read. Add #train, #test or #all",
        ),
        (writers.img2dataset_files, "", "Skipped 3 image(s) in set that img2dataset failed"),
        (writers.img2dataset_webdataset, "", "Skipped 3 image(s) in set that img2dataset failed"),
        (writers.img2dataset_parquet, "", "Skipped 3 image(s) in set that img2dataset failed"),
    ],
)
def test_what_is_left_out_gets_one_warning(tmp_path, caplog, writer, suffix, warning):
    writer(tmp_path / "set", PETS)
    load_images(f"set{suffix}")
    (told,) = warnings_of(caplog)
    assert warning in told


@pytest.mark.parametrize(
    ("paths", "data", "labels"),
    [
        (["train/cat/0.png", "train/dog/1.png", "val/cat/2.png"], "set#all", ["cat", "dog", "cat"]),
        (["train/cat/0.png", "train/dog/1.png", "val/cat/2.png"], "set/*", ["cat", "dog", "cat"]),
        (["Testing/cat/0.png", "Training/dog/1.png"], "set#test", ["cat"]),
        (
            ["seg_pred/0.png", "seg_test/a/1.png", "seg_train/b/2.png", "seg_train/c/3.png"],
            "set",
            ["b", "c"],
        ),
        (["train/a/0.png", "train_extra/b/1.png", "val/a/2.png"], "set#train_extra", ["b"]),
        (["train2017/0.png", "val2017/1.png"], "set#validation", None),
        (["train2014/0.png", "train2017/1.png", "val2017/2.png"], "set", None),
        (["train1/a/0.png", "train2/b/1.png", "val/a/2.png"], "set", ["a", "b"]),
        (["train_0/0.png", "train_1/1.png", "val_0/2.png"], "set", ["train_0", "train_1"]),
        (["test/a/0.png", "val/b/1.png"], "set", ["a", "b"]),
        (["bus/0.png", "car/1.png", "train/2.png"], "set", ["bus", "car", "train"]),
        (["a/test/0.png", "a/train/1.png", "b/train/2.png"], "set", ["a", "a", "b"]),
        (["a/test/0.png", "a/train/1.png", "b/train/2.png"], "set#train", ["a", "b"]),
        (["00000/00000_01.png", "00001/00000_01.png"], "set", ["00000", "00001"]),
        (["shard_0/0.png", "shard_1/1.png"], "set", None),
        (["one/a/0.png", "one/b/1.png", "two/a/2.png"], "set/*", ["a", "b", "a"]),
        (["a/images/0.png", "b/images/1.png"], "set/**/*", ["a", "b"]),
        (["a/0.png", "a-b/1.png"], "set/*/*.png", ["a-b", "a"]),
        (["#1/a/0.png", "#1/b/1.png"], "set/#1[1:]", ["b"]),
    ],
)
def test_folders_are_parts_classes_or_neither(write, paths, data, labels):
    write(paths)
    found = load_images(data).labels
    assert (None if found is None else found.tolist()) == labels


def test_numbered_folders_of_img2dataset_are_no_classes(write):
    write(
        {
            f"0000{n}/0000{n}0000.{end}": file
            for n in (0, 1)
            for end, file in [("png", FILES[n]), ("json", b"{}")]
        }
    )
    with pytest.raises(DataError, match="has no labels"):
        load_images("set/*/*.png").require_labels()


@pytest.mark.parametrize("odd", ["cover.png", "unlabeled/0.png"])
@pytest.mark.parametrize("wrapper", ["", "pets/"])
def test_an_image_outside_the_class_folders_is_a_row_without_a_class(write, caplog, wrapper, odd):
    images = load_images(write([wrapper + path for path in ("cat/0.png", "dog/1.png", odd)]))
    assert len(images) == 3
    assert images.labels is None
    with pytest.raises(DataError, match=f"no label for 1 of its 3 images, such as {wrapper}{odd}"):
        images.class_names()
    assert images.labelled().class_names() == ["cat", "dog"]
    assert odd in warnings_of(caplog)[0]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ([1, -1, 1], ["cat", "dog"], ["dog", "dog"]),
        ([1, None, 0], ["cat", "dog"], ["dog", "cat"]),
        ([0, -1, 2], None, ["0", "2"]),
        ([0.0, float("nan"), 2.0], None, ["0", "2"]),
        (["a", "", "b"], None, ["a", "b"]),
        ([1, -1, 1], None, ["1", "-1", "1"]),
    ],
)
def test_a_row_without_a_label_is_no_class(write, labels, classes, expected):
    write({"rows.parquet": parquet_of({"image": FILES[:3], "label": labels}, classes)})
    assert load_images("set/rows.parquet").labelled().class_names() == expected
    assert load_images("set/rows.parquet[:1]").class_names() == expected[:1]


@pytest.mark.parametrize("suffix", [".parquet", ".tar"])
@pytest.mark.parametrize(
    ("shards", "expected"),
    [([[1, -1], [0, 1]], ["1", "0", "1"]), ([[-1, -1], [1, 1]], ["-1", "-1", "1", "1"])],
)
def test_minus_one_means_the_same_in_every_shard(write, suffix, shards, expected):
    for number, labels in enumerate(shards):
        samples = {f"{n}.png": FILES[n] for n in (0, 1)}
        samples |= {f"{n}.cls": b"%d" % label for n, label in enumerate(labels)}
        table = parquet_of({"image": FILES[:2], "label": labels})
        write({f"{number}{suffix}": tar_of(samples) if suffix == ".tar" else table})
    assert load_images("set").labelled().class_names() == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["0", "NA", "1", "nan"], ["0", "1"]), (["EU", "NA"], ["EU", "NA"]), (["-1", "-1"], [])],
)
def test_a_missing_number_in_a_csv_file_is_no_class(write, cells, expected):
    rows = "".join(f"{n}.png,{cell}\n" for n, cell in enumerate(cells))
    write([f"{n}.png" for n in range(len(cells))])
    images = load_images(write({"metadata.csv": f"file_name,label\n{rows}".encode()})).labelled()
    assert (images.class_names() if images.class_count() else []) == expected


def test_one_parts_metadata_leaves_the_class_folders_of_another(write):
    write(["train/cat/0.png", "train/dog/1.png", "val/2.png"])
    write({"val/metadata.csv": b"file_name,label\n2.png,dog\n"})
    assert load_images("set#all").class_names() == ["cat", "dog", "dog"]


@pytest.mark.parametrize(
    ("inner", "warnings"), [(["cat", "dog"], 1), (["train", "test"], 0), (["images"], 0)]
)
def test_class_folders_with_the_same_sub_folders_are_reported(write, caplog, inner, warnings):
    load_images(write([f"{top}/{name}/0.png" for top in ("train", "holdout") for name in inner]))
    assert sum("has the sub-folders" in told for told in warnings_of(caplog)) == warnings


def test_parquet_columns_are_chosen_by_their_names(write):
    write({"0.parquet": parquet_of({"mask": FILES[2:4], "img": FILES[:2], "Class": ["a", "b"]})})
    images = load_images("set")
    assert np.array_equal(pixels_of(images), IMAGES[:2])
    assert images.class_names() == ["a", "b"]


def test_an_npz_may_hold_x_and_y():
    np.savez("set.npz", x=IMAGES[:3], y=[-1, 0, 1])
    assert load_images("set.npz").labels.tolist() == [-1, 0, 1]


def test_zips_are_not_replaced_by_their_cards_picture(write, tmp_path):
    for part, files in [("train", PETS.class_files()), ("test", {"dog/0.png": FILES[0]})]:
        shutil.make_archive(f"set/data/{part}", "zip", write_files(tmp_path / part, files))
    shutil.make_archive("set/train_notes", "zip", write_files(tmp_path / "notes", {"a.txt": b"a"}))
    write({"card.png": FILES[0]})
    assert load_images("set").class_names() == PETS.names
    assert load_images("set#test").class_names() == ["dog"]


def test_joined_sets_share_the_classes_of_one_name(write):
    write({"a.parquet": parquet_of({"image": FILES[:2], "label": [0, 1]}, ["dog", "cat"])})
    named = ImageSet.from_array(IMAGES[:2], np.array(["cat", "bird"]))
    joined = ImageSet.join([load_images("set/a.parquet"), named], name="both")
    assert joined.class_names() == ["dog", "cat", "cat", "bird"]
    assert joined.labels.tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        (
            ["train-00000-of-00003", "train-00001-of-00003"],
            "lacks 1 of its 3 shards, such as number 2",
        ),
        (
            ["part-00001-of-00003-ab", "part-00003-of-00003-cd"],
            "lacks 1 of its 3 shards, such as number 2",
        ),
        (["00000", "00003"], "lacks 2 of its 4 shards, such as number 1"),
        (["train-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"], "may repeat"),
    ],
)
@pytest.mark.parametrize("data", ["set", "set/*.parquet"])
def test_missing_and_stale_shards_are_reported(write, caplog, names, warning, data):
    write({f"{name}.parquet": hub_shard(PETS.rows()) for name in names})
    assert len(load_images(data)) == 6 * len(names)
    (told,) = warnings_of(caplog)
    assert warning in told


def test_a_range_of_shards_must_be_whole(write):
    write({"00.tar": tar_of({"0.png": FILES[0]})})
    with pytest.raises(DataError, match=r"No file or folder matches set/01\.tar"):
        load_images("set/{00..01}.tar")


def test_a_part_may_have_any_name_in_the_hubs_layouts(write):
    write(
        {
            f"data/{part}-00000-of-00001.parquet": hub_shard([(0, FILES[0], part)])
            for part in ("test", "test_hard", "gallery")
        }
    )
    for part in ("test", "test_hard", "gallery"):
        assert load_images(f"set#{part}").class_names() == [part]


@pytest.mark.parametrize("name", ["train.tar", "shard1.tar", "data/000.tar"])
def test_a_tar_is_not_replaced_by_its_cards_picture(write, name):
    write({name: tar_of(PETS.class_files()), "card.png": FILES[0]})
    assert load_images("set").class_names() == PETS.names


def test_a_damaged_download_is_not_replaced_by_its_cards_picture(write):
    write({"data/train-00000-of-00001.parquet": b"version https://git-lfs", "card.png": FILES[0]})
    with pytest.raises(DataError, match=r"Cannot read set/data/train-00000-of-00001\.parquet"):
        load_images("set")


@pytest.mark.parametrize(
    "other",
    [
        {"train": b"cat/0.png\n"},
        {"backup.tar": tar_of({f"{n}.png": FILES[0] for n in range(9)})},
        {"train.parquet": parquet_of({"path": ["cat/0.png"] * 9})},
        {"00000.parquet": hub_shard(PETS.rows())},
    ],
    ids=min,
)
def test_another_file_beside_photos_is_skipped_with_a_warning(write, caplog, other):
    assert load_images(write(PETS.class_files() | other)).class_names() == PETS.names
    assert warnings_of(caplog)[0].endswith(f"such as {min(other)}.")


@pytest.mark.parametrize("name", ["train.tar.gz", "train.parquet"])
def test_a_damaged_file_beside_many_photos_is_skipped(write, caplog, name):
    assert len(load_images(write({f"{n}.png": FILES[0] for n in range(21)} | {name: b"x"}))) == 21
    assert warnings_of(caplog)[0].endswith(f"such as {name}.")


def test_a_glob_of_whole_datasets_joins_their_training_parts(write):
    batch = pickle.dumps({"data": np.zeros((1, 3072), np.uint8), "labels": [4]})
    write({f"{name}/{file}": batch for name in "ab" for file in ("data_batch_1", "test_batch")})
    assert load_images("set/*").labels.tolist() == [4, 4]


def test_a_glob_joins_archives_and_arrays(write):
    shutil.make_archive("a", "zip", write(PETS.class_files()))
    np.savez("b.npz", images=IMAGES[:1], labels=["bird"])
    assert load_images("[ab].*").class_names() == [*PETS.names, "bird"]


def test_a_tar_that_ends_between_two_files_is_reported(write, caplog):
    write({"00.tar": tar_of({"0.png": FILES[0], "1.png": FILES[1]})[:1024]})
    assert len(load_images("set")) == 1
    assert "00.tar is cut short" in warnings_of(caplog)[0]


def test_a_repeated_name_in_a_tar_is_reported(write, caplog):
    write({"0.tar": tar_of({"0.png": FILES[0], "./0.png": FILES[1]})})
    assert len(load_images("set/0.tar")) == 1
    assert "with a repeated name" in warnings_of(caplog)[0]


def test_a_sample_with_two_images_is_reported(write, caplog):
    write({"0.tar": tar_of({"0.png": FILES[0], "0.mask.png": FILES[1], "0.cls": b"1"})})
    load_images("set/0.tar")
    assert "several images under one key" in warnings_of(caplog)[0]


def test_a_zip_that_does_not_mark_its_names_as_utf8_is_reported(tmp_path, caplog):
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("caf??/0.png", FILES[0])
    content = (tmp_path / "set.zip").read_bytes()
    (tmp_path / "set.zip").write_bytes(content.replace(b"caf??", "café".encode()))
    load_images("set.zip")
    assert "does not mark its names as UTF-8" in warnings_of(caplog)[0]


def test_a_stored_upload_keeps_the_rows_that_its_hashes_list(tmp_path):
    path = shutil.make_archive("set", "zip", writers.class_folders_on_a_nas(tmp_path / "set", PETS))
    assert len(read_image_files(list_zip(path), "an upload")) == 13


def test_class_folders_keep_their_names_where_labels_only_number_them(write):
    rows = "".join(f"{path},{n // 3}\n" for n, path in enumerate(PETS.class_files()))
    write(PETS.class_files("files/") | {"files/metadata.csv": f"file_name,label\n{rows}".encode()})
    for shard, rows in enumerate(PETS.shards()):
        files = {f"{name}/{n}.png": content for n, content, name in rows}
        files |= {f"{name}/{n}.cls": b"%d" % (n // 3) for n, _, name in rows}
        write({f"shards/{shard}.tar": tar_of(files)})
    assert load_images("set/files").class_names() == PETS.names
    assert load_images("set/shards").class_names() == PETS.names


def test_metadata_and_files_that_disagree_are_reported(write, caplog):
    write(["0.png", "1.png", "2.png"])
    images = load_images(write({"metadata.csv": b"file_name,label\n0.png,a\n1.png,\nlost.png,b\n"}))
    assert warnings_of(caplog)[0].endswith("lists and that are missing, such as lost.png.")
    assert images.partial_labels.tolist() == ["a", None, None]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("metadata.csv", b"file_name,text\n0.png,a cat\n", "have no column `label`"),
        ("metadata.csv", b"id,label\n0.png,cat\n", "no column `file_name` among: id, label"),
        ("metadata.csv", b"file_name,label\n0.png,cat\n0.png,dog\n", "0.png more than one label"),
        (
            "metadata.csv",
            b"file_name,label\n0.png,cat, tabby\n",
            "Line 2 of set/metadata.csv has more",
        ),
        ("metadata.csv", b"file_name,label\n0.png,caf\xe9\n", "is not UTF-8"),
        ("metadata.jsonl", b'\n{"file_name": "0.png"', "Line 2 of set/metadata.jsonl is not"),
        ("metadata.jsonl", json.dumps({"file_name": "0.png", "labels": [1]}).encode(), "has lists"),
    ],
)
def test_metadata_without_usable_labels_is_explained(write, caplog, name, content, cause):
    write({"0.png": FILES[0], name: content})
    assert load_images("set").labels is None
    assert cause in warnings_of(caplog)[0]


def test_a_table_of_paths_keeps_the_order_of_its_rows(write):
    folder = write(["0.png", "1.png"])
    write({"rows.parquet": parquet_of({"image_path": [str(folder / "1.png"), "0.png"]})})
    assert np.array_equal(pixels_of(load_images("set/rows.parquet")), IMAGES[[1, 0]])


@pytest.mark.parametrize(
    ("path", "cause"), [("lost.png", "only the path 'lost.png'"), ("s3://a/0.png", "only the URL")]
)
def test_a_row_whose_path_is_no_file_is_explained(write, path, cause):
    write({"rows.parquet": parquet_of({"image": [{"bytes": None, "path": path}]})})
    with pytest.raises(DataError, match=f"row 0 of set/rows.parquet holds {cause}"):
        load_images("set/rows.parquet")[0]
