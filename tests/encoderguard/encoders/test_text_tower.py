"""How a text tower cuts, refuses and batches texts."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers

from encoderguard import load_encoder
from encoderguard.encoders import text_tower
from encoderguard.errors import DataError, TextTooLongError
from tests.harness.two_towers import DIMENSION, KINDS, MAX_TOKENS, two_tower_folder

LONG = "a red cat and " * 9 + "two blue dogs"


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    return two_tower_folder(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="module")
def encoder(folder):
    return load_encoder(folder)


@pytest.fixture
def tower(encoder):
    return encoder.text_tower


@pytest.mark.parametrize("limit", [None, 5, 999])
@pytest.mark.parametrize(("truncate", "side"), [("end", "right"), ("start", "left")])
def test_a_long_text_is_cut_as_transformers_cuts_it(folder, tower, truncate, side, limit):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, truncation_side=side)
    texts = [LONG, "cat", "green " + LONG * 200]
    cut = tokenizer(texts, truncation=True, max_length=5 if limit == 5 else MAX_TOKENS)
    expected = tokenizer.pad(cut, padding="max_length", max_length=MAX_TOKENS)["input_ids"]
    found = tower.tokenise(texts, truncate=truncate, max_tokens=limit)
    assert found.dtype == np.int64
    assert found.tolist() == expected


def test_a_text_is_refused_from_one_token_over_the_limit(folder, tower):
    count = len(transformers.AutoTokenizer.from_pretrained(folder).encode("a red cat"))
    whole = tower.tokenise(["a red cat"], truncate="none", max_tokens=count)
    assert whole.tolist() == tower.tokenise(["a red cat"]).tolist()
    with pytest.raises(TextTooLongError, match=f"Text 1 has {count} tokens") as raised:
        tower.tokenise(["", "a red cat"], truncate="none", max_tokens=count - 1)
    assert (raised.value.index, raised.value.tokens, raised.value.limit) == (1, count, count - 1)


@pytest.mark.parametrize("piece", ["a cat ", "x", "🐈"])
def test_only_a_small_part_of_a_huge_text_is_tokenised(folder, monkeypatch, piece):
    lengths, parse = [], text_tower.parse_tokeniser

    def counting(*arguments):
        tokenise = parse(*arguments)
        return lambda text: lengths.append(len(text)) or tokenise(text)

    monkeypatch.setattr(text_tower, "parse_tokeniser", counting)
    tower, huge = load_encoder(folder).text_tower, piece * 1_000_000
    for truncate in ("end", "start"):
        np.testing.assert_array_equal(*tower.tokenise([huge, piece * 99], truncate=truncate))
    with pytest.raises(TextTooLongError, match="has over"):
        tower.tokenise([huge], truncate="none")
    assert max(lengths) < 10_000


def test_words_behind_a_long_run_of_spaces_are_found(tmp_path):
    tower = load_encoder(two_tower_folder(tmp_path)).text_tower
    np.testing.assert_array_equal(*tower.tokenise([" " * 99_999 + "cat", "cat"], truncate="none"))


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (["cat", "half \ud83d"], {}, "Text 1 is not valid Unicode"),
        (["cat", b"dog"], {}, "Text 1 must be a string"),
        ("cat", {}, "list of texts"),
        (["cat"], {"truncate": "END"}, "not 'END'"),
        (["cat"], {"max_tokens": 0}, "at least"),
    ],
)
def test_wrong_input_is_refused(tower, texts, options, cause):
    with pytest.raises(DataError, match=cause):
        tower.tokenise(texts, **options)


def test_an_answer_depends_on_neither_its_batch_nor_other_threads(encoder, tower):
    texts = [f"{number} " + "cat " * (number % 20) for number in range(70)]
    together = encoder.embed_texts(texts)
    assert (together.shape, together.dtype) == ((70, DIMENSION), np.float32)
    with ThreadPoolExecutor(4) as threads:
        alone = list(threads.map(lambda text: tower.embed_tokens(tower.tokenise([text]))[0], texts))
    np.testing.assert_allclose(alone, together, atol=1e-5)


def test_a_text_tower_does_not_keep_the_image_tower_alive(folder):
    encoder = load_encoder(folder)
    tower = encoder.text_tower
    weights = [weakref.ref(each.untyped_storage()) for each in encoder.network.parameters()]
    del encoder
    gc.collect()
    assert not any(each() is not None for each in weights)
    assert tower.embed_tokens(tower.tokenise(["a cat"])).shape == (1, DIMENSION)
