"""Writers that save one labelled set of images in each layout that DATA may have.

A writer takes a folder and a `Dataset`, and returns the DATA that names the training part.
"""

import csv
import gzip
import io
import json
import pickle
import shutil
import struct
import tarfile
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.harness.samples import encode, random_images, write_files

OTHER_PICTURE = encode(random_images(1, seed=99)[0])
WRITERS = {}


@dataclass(frozen=True)
class Dataset:
    images: np.ndarray
    names: list
    """Each image's class."""
    shard_size: int

    def rows(self):
        """Each image's number, file and class."""
        return list(zip(range(len(self.names)), map(encode, self.images), self.names, strict=True))

    def shards(self):
        rows, size = self.rows(), self.shard_size
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def class_files(self, prefix=""):
        return {f"{prefix}{name}/{n}.png": content for n, content, name in self.rows()}

    def numbers(self):
        """Each image's class as its position among the sorted classes."""
        return [sorted(set(self.names)).index(name) for name in self.names]


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def parquet_of(columns, classes=None):
    """The bytes of a Parquet file. With `classes`, its column `label` is a ClassLabel."""
    table, buffer = pa.table(columns), io.BytesIO()
    if classes:
        features = {"label": {"_type": "ClassLabel", "names": classes}}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    pq.write_table(table, buffer, 2)
    return buffer.getvalue()


def hub_shard(rows):
    """A shard that numbers its classes in the order in which they appear in it."""
    classes = list(dict.fromkeys(name for _, _, name in rows))
    cells = [{"bytes": content, "path": f"{n}.png"} for n, content, _ in rows]
    return parquet_of({"image": cells, "label": [classes.index(row[2]) for row in rows]}, classes)


def csv_of(rows, encoding="utf-8", **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue().encode(encoding)


def layout(*, has_names=True):
    """Register a writer. One without names stores each class as its number."""

    def register(writer):
        WRITERS[writer.__name__] = writer, has_names
        return writer

    return register


@layout()
def class_folders(folder, data):
    return write_files(folder, data.class_files())


@layout()
def class_folders_on_a_nas(folder, data):
    thumbnails = {f"{name}/@eaDir/{n}.png/THUMB.png": content for n, content, name in data.rows()}
    return write_files(folder, data.class_files() | thumbnails | {"#recycle/0.png": OTHER_PICTURE})


@layout()
def split_folders(folder, data):
    others = {"data/valid/other/0.png": OTHER_PICTURE, "assets/card.png": OTHER_PICTURE}
    return write_files(folder, data.class_files("data/train/") | others)


@layout()
def split_folders_in_a_zip(folder, data):
    return shutil.make_archive(
        folder / "set", "zip", folder, split_folders(folder / "set", data).name
    )


@layout()
def class_folders_in_a_compressed_tar(folder, data):
    write_files(folder, {"set.tgz": gzip.compress(tar_of(data.class_files("./set/")))})
    return folder / "set.tgz"


@layout()
def glob_of_files(folder, data):
    return f"{class_folders_on_a_nas(folder, data)}/**/*.png"


@layout()
def glob_of_everything(folder, data):
    return f"{class_folders(folder, data)}/**"


@layout()
def metadata_csv_from_a_spreadsheet(folder, data):
    rows = [("File_Name", "Label"), *((f"all\\{n}.png", name) for n, _, name in data.rows()[::-1])]
    files = {f"train/all/{n}.png": content for n, content, _ in data.rows()}
    return write_files(
        folder, files | {"train/metadata.csv": csv_of(rows, "utf-8-sig", delimiter=";")}
    )


@layout()
def metadata_jsonl(folder, data):
    lines = [json.dumps({"file_name": f"./{n}.png", "label": name}) for n, _, name in data.rows()]
    files = {f"{n}.png": content for n, content, _ in data.rows()}
    return write_files(folder, files | {"metadata.jsonl": "\r\n".join(lines).encode()})


@layout()
def metadata_parquet(folder, data):
    files = {f"{n}.png": content for n, content, _ in data.rows()}
    table = parquet_of({"file_name": list(files), "label": data.names})
    return write_files(folder, files | {"metadata.parquet": table})


@layout()
def csv_of_paths(folder, data):
    files = {f"images/{n}.png": content for n, content, _ in data.rows()}
    rows = [("path", "class"), *zip(files, data.names, strict=True)]
    return write_files(folder, files | {"list.csv": csv_of(rows)}) / "list.csv"


@layout()
def hub_download(folder, data):
    total = len(shards := data.shards())
    files = {
        f"data/train-{n:05}-of-{total:05}.parquet": hub_shard(rows) for n, rows in enumerate(shards)
    }
    files["data/valid-00000-of-00001.parquet"] = hub_shard([(0, OTHER_PICTURE, "other")])
    return write_files(folder, files | {"README.md": b"# A set", "card.png": OTHER_PICTURE})


@layout()
def hub_download_in_a_zip(folder, data):
    return shutil.make_archive(folder / "set", "zip", hub_download(folder / "set", data))


@layout()
def glob_of_parquet_files(folder, data):
    return f"{hub_download(folder, data)}/data/train-*"


@layout()
def hub_converted_parquet(folder, data):
    files = {
        f"default/train/{n:04}.parquet": hub_shard(rows) for n, rows in enumerate(data.shards())
    }
    other = {"default/test/0000.parquet": hub_shard([(0, OTHER_PICTURE, "other")])}
    return write_files(folder, files | other)


@layout()
def parquet_of_paths(folder, data):
    files = {f"images/{n}.png": content for n, content, _ in data.rows()}
    cells = [{"bytes": None, "path": path} for path in files]
    table = parquet_of({"image": cells, "label": data.names})
    return write_files(folder, files | {"data/train.parquet": table}) / "data/train.parquet"


@layout(has_names=False)
def webdataset(folder, data):
    numbers, files = data.numbers(), {}
    for shard, rows in enumerate(data.shards()):
        samples = {f"{n}.input.png": content for n, content, _ in rows}
        samples |= {f"{n}.cls": b"%d\n" % numbers[n] for n, _, _ in rows}
        files[f"set-train-{shard:04}.tar"] = tar_of(samples)
    return write_files(folder, files | {"set-test-0000.tar": tar_of({"0.png": OTHER_PICTURE})})


@layout(has_names=False)
def webdataset_range(folder, data):
    return f"{webdataset(folder, data)}/set-train-{{0000..{len(data.shards()) - 1:04}}}.tar"


def img2dataset(folder, data, output):
    """Write shards in which the first download failed, with the label as an additional column."""
    for shard, rows in enumerate(data.shards()):
        key, samples = f"{shard:05}", {}
        for n, content, name in rows:
            samples[f"{key}{n:04}.png"] = content
            samples[f"{key}{n:04}.json"] = json.dumps({"label": name}).encode()
        columns = {
            "status": ["failed_to_download"] + ["success"] * len(rows),
            "label": ["lost", *(name for _, _, name in rows)],
        }
        if output == "parquet":
            columns["png"] = [None, *(content for _, content, _ in rows)]
        elif output == "webdataset":
            write_files(folder, {f"{key}.tar": tar_of(samples)})
        else:
            write_files(folder / key, samples)
        write_files(folder, {f"{key}.parquet": parquet_of(columns), f"{key}_stats.json": b"{}"})
    return folder


@layout()
def img2dataset_files(folder, data):
    return img2dataset(folder, data, "files")


@layout()
def img2dataset_webdataset(folder, data):
    return img2dataset(folder, data, "webdataset")


@layout()
def img2dataset_parquet(folder, data):
    return img2dataset(folder, data, "parquet")


@layout()
def npz(folder, data):
    np.savez(folder / "set.npz", images=data.images, labels=data.names)
    return folder / "set.npz"


@layout(has_names=False)
def keras_npz(folder, data):
    test = {"x_test": data.images[:1], "y_test": [7]}
    np.savez(folder / "set.npz", **test, x_train=data.images, y_train=data.numbers())
    return folder / "set.npz"


@layout(has_names=False)
def medmnist_npz_with_one_hot_labels(folder, data):
    np.savez(folder / "set.npz", train_images=data.images, train_labels=np.eye(9)[data.numbers()])
    return folder / "set.npz"


@layout(has_names=False)
def idx_files(folder, data):
    images = struct.pack(">5I", 0x804, *data.images.shape) + data.images.tobytes()
    labels = struct.pack(">2I", 0x801, len(data.names)) + bytes(data.numbers())
    files = {"train-images-idx3-ubyte": images, "train-labels-idx1-ubyte": labels}
    return write_files(folder, files | {"examples.png": OTHER_PICTURE})


@layout(has_names=False)
def cifar_100(folder, data):
    planes = data.images.transpose(0, 3, 1, 2).reshape(len(data.names), -1)
    return write_files(
        folder, {"train": pickle.dumps({"data": planes, "fine_labels": data.numbers()})}
    )
