"""What a rival shows of its vectors."""

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from workbench.reproduce.products import Product, search

ROWS = np.random.default_rng(0).normal(size=(200, 32)).astype(np.float32)


def test_a_search_gives_the_ten_nearest_other_images_in_order():
    expected = NearestNeighbors(n_neighbors=10, metric="cosine").fit(ROWS[:100]).kneighbors()[1]
    outputs = Product("search", images=100, searches=30).as_outputs(ROWS)
    assert outputs.kind == "rankings"
    assert outputs.values.tolist() == expected[:30].tolist()


def test_a_query_of_another_sort_does_not_find_its_own_image():
    found = search(ROWS + 0.01, ROWS)
    assert not (found == np.arange(len(ROWS))[:, None]).any()


def test_bits_are_packed_in_a_file_and_are_the_signs_when_read():
    product = Product("bits", images=50)
    assert product.as_array(ROWS).shape == (50, 4)
    assert product.as_outputs(ROWS).values.tolist() == (ROWS[:50] > 0).tolist()


def test_each_int8_row_has_its_own_scale():
    assert set(np.abs(Product("int8").as_array(ROWS)).max(axis=1)) == {127}


def test_the_first_quarter_has_length_one():
    expected = ROWS[:, :8] / np.linalg.norm(ROWS[:, :8], axis=1, keepdims=True)
    assert Product("quarter").as_array(ROWS) == pytest.approx(expected, abs=1e-6)


def test_labels_show_only_the_likeliest_class():
    outputs = Product("labels").as_outputs(ROWS[:, :3])
    assert outputs.kind == "scores"
    assert outputs.values.tolist() == np.eye(3)[ROWS[:, :3].argmax(axis=1)].tolist()
