import numpy as np
import pytest
import safetensors.numpy

from li_adapter.errors import InputError
from li_adapter.reduction.selector import MAX_BYTES, Selector, cover
from tests.reduction.random_selectors import random_selector


def slow_cover(similarities, weights, count):
    def value(picks):
        return weights @ similarities[:, picks].max(axis=1)

    picks = []
    for _ in range(count):
        picks.append(max(set(range(len(weights))) - set(picks), key=lambda pick: value([*picks, pick])))
    return sorted(picks)


@pytest.mark.parametrize("seed", range(4))
def test_cover_equals_the_obvious_greedy_search(seed):
    rng = np.random.default_rng(seed)
    similarities, weights = rng.uniform(-1, 1, (40, 40)) + 2 * np.eye(40), rng.random(40)
    assert cover(similarities, weights, 13).tolist() == slow_cover(similarities, weights, 13)


@pytest.mark.parametrize(("length", "kept"), [(1, 1), (2, 1), (90, 30), (1260, 420)])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e5])
def test_it_keeps_a_share_of_the_rows_unchanged_and_in_order(length, kept, scale):
    rows = (scale * np.random.default_rng(0).normal(size=(length, 16))).astype(np.float32)
    places = [np.flatnonzero((rows == row).all(axis=1)).item() for row in random_selector(16).select(rows)]
    assert len(places) == kept
    assert places == sorted(set(places))


def test_a_repeated_row_is_kept_once():
    words = np.eye(16, dtype=np.float32)[:10]
    kept = random_selector(16).select(np.concatenate([words[:1].repeat(20, axis=0), words]))
    np.testing.assert_array_equal(kept, words)


def test_a_file_round_trips(tmp_path):
    (path := tmp_path / "selector").write_bytes(random_selector(16).to_bytes())
    assert Selector.read(path).to_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hidden", None),
        ("hidden", np.ones((3, 8), np.float32)),
        ("hidden", np.ones((22, 8), np.float64)),
        ("bias", np.ones(9, np.float32)),
        ("output", np.full(8, np.nan, np.float32)),
        ("factor", np.zeros(1, np.float32)),
        ("factor", np.ones(0, np.float32)),
    ],
)
def test_bad_weights_are_refused_by_name(name, value, tmp_path):
    arrays = safetensors.numpy.load(random_selector(16).to_bytes()) | {name: value}
    safetensors.numpy.save_file({key: array for key, array in arrays.items() if array is not None}, tmp_path / "file")
    with pytest.raises(InputError, match=f"selector: .*{name}"):
        Selector.read(tmp_path / "file")


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text").write_text("not weights")
    (tmp_path / "large").write_bytes(bytes(MAX_BYTES + 1))
    for path in (tmp_path / "text", tmp_path / "large", tmp_path / "absent", tmp_path, 7):
        with pytest.raises(InputError, match="li-adapter fit"):
            Selector.read(path)
