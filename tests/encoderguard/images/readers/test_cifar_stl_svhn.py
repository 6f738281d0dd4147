import os
import pickle
import shutil

import numpy as np
import pytest
from scipy.io import savemat

from encoderguard import load_images
from encoderguard.errors import DataError
from tests.harness.samples import pixels_of, random_images, write_files

IMAGES = random_images(6, 32, 32)
PLANES = np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2)).reshape(6, 3072)
LABELS = [3, 1, 4, 1, 5, 0]
BATCHES = {"data_batch_1": slice(0, 2), "data_batch_2": slice(2, 4), "test_batch": slice(4, 6)}


def assert_rows(data, rows, images=IMAGES):
    loaded = load_images(data)
    assert np.array_equal(pixels_of(loaded), images[rows])
    assert loaded.labels.tolist() == LABELS[rows]


def python2_pickle(rows):
    """Return a batch with the opcodes of CIFAR's files, where Python 2 wrote bytes as strings."""
    data = PLANES[rows]
    return b"".join(
        [
            b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n",
            b"K\x00\x85U\x01b\x87R(K\x01K" + bytes([len(data)]) + b"M\x00\x0c\x86",
            b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89T" + data.nbytes.to_bytes(4, "little") + data.tobytes() + b"tb",
            b"U\x06labels](" + b"".join(b"K" + bytes([label]) for label in LABELS[rows]) + b"eu.",
        ]
    )


@pytest.mark.parametrize("version", ["python", "binary", "matlab"])
def test_cifar10_loads_as_an_archive_a_folder_or_one_file(tmp_path, version):
    folder = write_files(tmp_path / "cifar-10-batches", {"readme.html": b"", "batches.meta": b""})
    suffix = {"python": "", "binary": ".bin", "matlab": ".mat"}[version]
    for name, rows in BATCHES.items():
        path, labels = folder / f"{name}{suffix}", np.uint8(LABELS[rows])[:, None]
        if version == "matlab":
            savemat(path, {"data": PLANES[rows], "labels": labels})
        elif version == "binary":
            path.write_bytes(np.hstack([labels, PLANES[rows]]).tobytes())
        else:
            path.write_bytes(python2_pickle(rows))
    archive = shutil.make_archive(tmp_path / "cifar-10", "gztar", tmp_path, folder.name)
    assert_rows(archive, slice(0, 4))
    assert_rows(f"{archive}#test[1:]", slice(5, 6))
    assert_rows(folder, slice(0, 4))
    assert_rows(folder / f"test_batch{suffix}", slice(4, 6))
    with pytest.raises(DataError, match="Add #train or #test"):
        load_images(f"{folder}#extra")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar100_gives_fine_labels(tmp_path, protocol):
    batch = {b"data": PLANES, b"fine_labels": LABELS, b"coarse_labels": [9] * 6}
    binary = np.column_stack([[9] * 6, LABELS, PLANES]).astype(np.uint8).tobytes()
    write_files(tmp_path, {"py/train": pickle.dumps(batch, protocol), "bin/train.bin": binary})
    assert_rows(tmp_path / "py", slice(None))
    assert_rows(tmp_path / "bin", slice(None))
    with pytest.raises(DataError, match="more than one dataset"):
        load_images(tmp_path)


def test_code_in_a_cifar_pickle_is_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_files(tmp_path, {"test_batch": pickle.dumps(MakesFolder())})
    with pytest.raises(DataError, match=r"would run \w+\.mkdir"):
        load_images(tmp_path / "test_batch")
    assert not (tmp_path / "ran").exists()


def test_svhns_label_ten_is_read_as_zero(tmp_path):
    labels = np.uint8([label or 10 for label in LABELS])[:, None]
    savemat(tmp_path / "test_32x32.mat", {"X": IMAGES.transpose(1, 2, 3, 0), "y": labels})
    assert_rows(tmp_path / "test_32x32.mat", slice(None))


def test_stl10_is_column_major_and_counts_from_one(tmp_path):
    images = random_images(6, 96, 96)
    content = b"".join(image.tobytes(order="F") for image in images)
    labels = bytes(label + 1 for label in LABELS)
    write_files(
        tmp_path, {"train_X.bin": content, "train_y.bin": labels, "unlabeled_X.bin": content}
    )
    assert_rows(tmp_path, slice(None), images)
    assert_rows(tmp_path / "train_X.bin", slice(None), images)
    assert load_images(f"{tmp_path}#unlabeled").labels is None
