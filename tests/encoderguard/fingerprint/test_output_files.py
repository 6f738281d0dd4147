import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax

from encoderguard.errors import DataError
from encoderguard.fingerprint.detection.output_files import load_outputs, load_some_outputs

COUNT = 40
NAMES = [f"{'cats' if n % 2 else 'dogs'}/café {n}.png" for n in range(COUNT)]
VECTORS = np.random.default_rng(0).normal(size=(COUNT, 12)).round(4)
RESULTS = np.argsort(np.square(VECTORS[:, None] - VECTORS).sum(axis=2))[:, 1:12]
RESULT_NAMES = np.array(NAMES)[RESULTS]
SHUFFLED = np.random.default_rng(1).permutation(COUNT)


def write(path, columns, rows=None, **dialect):
    count = len(next(iter(columns.values())))
    rows = np.random.default_rng(1).permutation(count) if rows is None else rows
    columns = {header: [cells[row] for row in rows] for header, cells in columns.items()}
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path, row_group_size=16)
    else:
        text = io.StringIO()
        csv.writer(text, **dialect).writerows([columns, *zip(*columns.values(), strict=True)])
        path.write_bytes(text.getvalue().encode())
    return path


def load(path, kind="embeddings"):
    return load_outputs(path, kind, NAMES, COUNT).values


def numbered(prefix, array):
    """Return an array's columns in the alphabet's order, in which 10 comes before 2."""
    return dict(sorted((f"{prefix}{n}", column.tolist()) for n, column in enumerate(array.T)))


VECTOR_COLUMNS = {
    "lists": {"embedding": VECTORS.tolist()},
    "JSON": {"v": [json.dumps(row) for row in VECTORS.tolist()]},
    "as NumPy prints": {"v": list(map(str, VECTORS))},
    "a list of NumPy's numbers": {"v": [str(list(row)) for row in VECTORS]},
    "numbered columns": numbered("e", VECTORS),
    "with an index": {"": list(range(COUNT)), **numbered("", VECTORS)},
    "with other columns": {"width": [64] * COUNT, "label": SHUFFLED, **numbered("e", VECTORS)},
    "with other lists": {"box": [[0, 9]] * COUNT, "tags": [["a"]] * COUNT, "vector": list(VECTORS)},
    "with a path too": {"path": [f"/data/{name}" for name in NAMES], "v": VECTORS.tolist()},
}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("case", VECTOR_COLUMNS)
def test_a_table_of_vectors_is_put_in_the_order_of_the_images(tmp_path, case, suffix):
    path = write(tmp_path / f"rival{suffix}", {**VECTOR_COLUMNS[case], "File name": NAMES})
    assert np.allclose(load(path), VECTORS)


@pytest.mark.parametrize(
    "spell",
    [
        lambda name: name.split("/")[1],
        lambda name: f"./{name} ",
        lambda name: "C:\\Users\\me\\" + name.replace("/", "\\"),
        lambda name: f"https://shop.example/{name}",
        lambda name: name.replace("é", "e\u0301"),
    ],
)
def test_a_name_may_be_bare_or_a_path_from_any_system(tmp_path, spell):
    columns = {"image": list(map(spell, NAMES)), "v": VECTORS.tolist()}
    assert np.allclose(load(write(tmp_path / "rival.csv", columns)), VECTORS)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_csv_file_may_have_a_bom_crlf_and_empty_rows(tmp_path, delimiter):
    path = write(tmp_path / "a.csv", {"file": NAMES, **numbered("e", VECTORS)}, delimiter=delimiter)
    path.write_text(f"\ufeff\r\n{path.read_bytes().decode()}\r\n{delimiter * 12}\r\n  \r\n")
    assert np.allclose(load(path), VECTORS)


def test_a_table_for_some_images_gives_their_positions(tmp_path):
    path = write(tmp_path / "a.csv", {"file": NAMES, "v": VECTORS.tolist()}, SHUFFLED[:25])
    outputs, positions = load_some_outputs(path, "embeddings", NAMES, COUNT)
    assert positions.tolist() == sorted(SHUFFLED[:25])
    assert np.allclose(outputs.values, VECTORS[positions])


def test_the_first_images_may_not_skip_one(tmp_path):
    path = write(tmp_path / "a.csv", {"file": NAMES, "v": VECTORS.tolist()}, [0, *range(2, 30)])
    with pytest.raises(DataError, match=r"no row for cats/café 1\.png"):
        load(path)


def test_rows_for_other_images_are_left_out_with_a_warning(tmp_path, caplog):
    path = write(tmp_path / "a.csv", {"file": NAMES, "v": VECTORS.tolist()})
    assert np.allclose(load_outputs(path, "embeddings", NAMES[:30], 30).values, VECTORS[:30])
    assert "10 names" in caplog.text


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_bits_and_labels_in_a_table(tmp_path, suffix):
    bits = np.random.default_rng(2).integers(0, 2, (COUNT, 128))
    labels = ["cat", "dog"] * (COUNT // 2)
    packed = write(tmp_path / f"a{suffix}", {"file": NAMES, "v": np.packbits(bits, 1).tolist()})
    columns = {"file": NAMES, "label": labels, "confidence": np.abs(VECTORS[:, 0]).tolist()}
    assert np.array_equal(load(packed, "bits"), bits)
    assert load(write(tmp_path / f"b{suffix}", columns), "scores")[:2].tolist() == [[1, 0], [0, 1]]


def test_scores_may_have_a_column_for_each_class(tmp_path):
    classes = dict(zip(["cat", "dog", "eel"], VECTORS.T.tolist(), strict=False))
    columns = {"Unnamed: 0": list(range(COUNT)), "file": NAMES, **classes, "label": SHUFFLED}
    assert np.allclose(load(write(tmp_path / "a.csv", columns), "scores"), VECTORS[:, :3])


LONG = {"result": RESULT_NAMES.ravel().tolist(), "query": np.repeat(NAMES, 11).tolist()}
RISING, FALLING = list(range(11)) * COUNT, list(range(11, 0, -1)) * COUNT
RANKING_COLUMNS = {
    "lists": {"file": NAMES, "results": RESULT_NAMES.tolist()},
    "JSON": {"file": NAMES, "results": list(map(json.dumps, RESULT_NAMES.tolist()))},
    "as NumPy prints": {"file": NAMES, "results": list(map(str, RESULT_NAMES))},
    "columns": {"file": NAMES, **numbered("top", RESULT_NAMES), **numbered("score", VECTORS)},
    "a row for each result": {**LONG, "rank": list(range(1, 12)) * COUNT},
    "with a similarity": {**LONG, "similarity": FALLING},
    "a rank after a similarity called distance": {**LONG, "distance": FALLING, "rank": RISING},
    "with no column called query": {
        "match": LONG["result"],
        "image": LONG["query"],
        "rank": RISING,
    },
    "with headers that say nothing": {"a": LONG["result"], "b": LONG["query"], "rank": RISING},
}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("case", RANKING_COLUMNS)
def test_a_table_of_rankings_gives_positions(tmp_path, case, suffix):
    path = write(tmp_path / f"rival{suffix}", RANKING_COLUMNS[case])
    assert np.array_equal(load(path, "rankings"), RESULTS)


def test_searches_by_some_images_put_those_first(tmp_path):
    path = write(tmp_path / "a.csv", RANKING_COLUMNS["lists"], SHUFFLED[:25])
    outputs, positions = load_some_outputs(path, "rankings", NAMES, COUNT)
    assert positions[:25].tolist() == sorted(SHUFFLED[:25])
    assert np.array_equal(positions[outputs.values], RESULTS[positions[:25]])


def test_results_that_are_none_of_the_images_are_left_out(tmp_path):
    results = [["theirs.jpg", *row] for row in RESULT_NAMES.tolist()]
    path = write(tmp_path / "a.parquet", {"query": NAMES, "results": results})
    assert np.array_equal(load(path, "rankings"), RESULTS)


@pytest.mark.parametrize("header", ["distance", "score"])
@pytest.mark.parametrize("values", [RISING, FALLING], ids=["rising", "falling"])
def test_results_keep_the_files_order_whatever_their_measure_is_called(tmp_path, header, values):
    path = write(tmp_path / "a.csv", {**LONG, header: values}, range(len(values)))
    assert np.array_equal(load(path, "rankings"), RESULTS)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_query_among_its_own_results_shows_which_score_is_best(tmp_path, sign):
    scores = [sign * each for each in RISING + [-1] * COUNT]
    columns = {header: cells + NAMES for header, cells in LONG.items()} | {"score": scores}
    assert np.array_equal(load(write(tmp_path / "a.csv", columns), "rankings"), RESULTS)


@pytest.mark.parametrize(
    ("indexed", "is_all"), [(range(1000), True), (range(500), False), (range(0, 1000, 4), False)]
)
def test_scattered_searches_count_all_images_unless_they_cover_a_part(tmp_path, indexed, is_all):
    names, indexed = np.array([f"{n}.png" for n in range(1000)]), np.array(indexed)
    points = np.random.default_rng(0).normal(size=(len(indexed), 8))
    queries = np.arange(3, len(indexed), len(indexed) // 50)
    nearest = np.argsort(np.square(points[queries, None] - points).sum(axis=2))[:, 1:11]
    queries, results = indexed[queries], indexed[nearest]
    columns = {"query": names[queries].tolist(), "results": names[results].tolist()}
    path = write(tmp_path / "a.parquet", columns)
    outputs, positions = load_some_outputs(path, "rankings", names.tolist(), 1000)
    assert np.array_equal(positions[outputs.values], results)
    assert outputs.images == (1000 if is_all else len(np.union1d(queries, results)))


PROBABILITIES = softmax(3 * VECTORS[:, :8], axis=1)


def top_three(scores, label="label{}", score="score{}", spell=str):
    columns = {"file": NAMES}
    for number, classes in enumerate(np.argsort(-scores).T[:3], 1):
        columns[label.format(number)] = list(map(spell, classes))
        columns[score.format(number)] = scores[range(COUNT), classes].tolist()
    return columns


@pytest.mark.parametrize(
    "columns",
    [
        top_three(PROBABILITIES),
        top_three(100 * PROBABILITIES, "top{}_class", "top{}_prob", "class {}".format),
    ],
)
def test_the_top_labels_scores_go_to_their_classes_columns(tmp_path, columns):
    cut = np.where(np.sort(PROBABILITIES)[:, [-3]] <= PROBABILITIES, PROBABILITIES, 0)
    assert np.allclose(load(write(tmp_path / "a.csv", columns), "scores"), cut)


def test_classes_may_share_a_name_even_with_the_column_of_files(tmp_path):
    columns = dict(zip(["crane", "Crane", "File"], VECTORS.T.tolist(), strict=False))
    path = write(tmp_path / "a.csv", {"file": NAMES, **columns})
    path.write_text(path.read_text().lower())
    assert np.allclose(load(path, "scores"), VECTORS[:, :3])


def with_cell(cell):
    return {"file": NAMES, "v": [*map(str, VECTORS[:-1].tolist()), cell]}


@pytest.mark.parametrize(
    ("columns", "kind", "message"),
    [
        (numbered("e", VECTORS), "embeddings", "No column .* such as dogs/café 0.png"),
        ({"file": NAMES, "note": ["fine"] * COUNT}, "embeddings", "no column of numbers"),
        ({"file": NAMES, "a": VECTORS.tolist(), "b": VECTORS.tolist()}, "bits", "several .* a, b"),
        ({"file": [NAMES[0]] * COUNT, "v": VECTORS.tolist()}, "embeddings", "two rows for dogs"),
        (with_cell(""), "embeddings", "nothing in the column `v` for cats/café 39.png"),
        (with_cell("[1, 2]"), "embeddings", "12 numbers for .* and 2 for cats/café 39.png"),
        (with_cell("[1 ... 2]"), "embeddings", r"`v` .* not all numbers.*'\.\.\.'"),
        (with_cell("[1, 2]"), "rankings", "no column with the file names of results"),
        (RANKING_COLUMNS["columns"], "embeddings", "Use --kind rankings"),
        (RANKING_COLUMNS["a row for each result"], "scores", "Use --kind rankings"),
        ({key: cells * 2 for key, cells in LONG.items()}, "rankings", "one result twice"),
        ({**LONG, "score": FALLING}, "rankings", "highest or the lowest. Add a column `rank`"),
        ({**LONG, "distance": RISING}, "rankings", "highest or the lowest"),
        ({"a": LONG["result"], "b": LONG["query"]}, "rankings", "Call that column `query`"),
        (top_three(VECTORS), "scores", "seem to be no probabilities"),
        (top_three(PROBABILITIES), "embeddings", "Use --kind scores"),
    ],
)
def test_an_unusable_table_is_refused_with_the_cause(tmp_path, columns, kind, message):
    with pytest.raises(DataError, match=message):
        load(write(tmp_path / "rival.csv", columns), kind)


@pytest.mark.parametrize(
    ("title", "message"), [("Our rival", "must name its columns"), ("Our rival,,", "two columns")]
)
def test_a_title_above_the_header_is_refused(tmp_path, title, message):
    path = write(tmp_path / "a.csv", {"file": NAMES, **numbered("e", VECTORS[:, :2])})
    path.write_text(f"{title}\n{path.read_text()}")
    with pytest.raises(DataError, match=message):
        load(path)


def test_a_bare_name_that_two_images_have_is_refused(tmp_path):
    path = write(tmp_path / "a.csv", {"file": ["1.png"], "v": [[1, 2]]})
    with pytest.raises(DataError, match=r"could be cats/1\.png or dogs/1\.png"):
        load_outputs(path, "embeddings", ["cats/1.png", "dogs/1.png"], 2)


def test_a_table_needs_images_with_names(tmp_path):
    with pytest.raises(DataError, match=r"no file names .* as \.npy"):
        load_outputs(write(tmp_path / "a.csv", with_cell("")), "embeddings", None, COUNT)


@pytest.mark.parametrize("name", ["a.npy", "a.csv", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe\x00damaged"])
def test_a_missing_or_damaged_file_is_refused(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=name):
        load(tmp_path / name)
