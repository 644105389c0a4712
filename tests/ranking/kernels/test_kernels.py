import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from nextpick.ranking.kernels.compiled import quick_exp2
from nextpick.ranking.kernels.ids import UNKNOWN, ItemIds
from nextpick.ranking.kernels.mapped import map_arrays, write_arrays
from nextpick.ranking.kernels.matmul import add_matmul
from nextpick.ranking.model import Codes
from nextpick.ranking.retrieval.scans import nearest, open_products
from nextpick.ranking.state import RankingState
from nextpick.records import Item, Rules

# Few letters, so that many ids begin with another.
IDS = st.lists(st.text("ab0é😀 ", min_size=1, max_size=4), unique=True, max_size=60)


@settings(derandomize=True, deadline=None)
@given(IDS, IDS)
def test_ids_are_found_and_spelled_as_a_dict_would(held, asked):
    ids, numbers = ItemIds.of(held), {name: number for number, name in enumerate(held)}
    assert ids.find(asked + held).tolist() == [numbers.get(n, UNKNOWN) for n in asked + held]
    assert ids.spell(np.arange(len(held) + 1, dtype=np.int32)[::-1].copy()) == ["", *held[::-1]]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10), st.integers(0, 40), st.integers(0, 100))
def test_the_small_product_is_numpys_and_each_row_stands_alone(rows, depth, columns):
    rng = np.random.default_rng(0)
    shapes = (rows, depth), (depth, columns), (rows, columns)
    left, right, start = (rng.standard_normal(shape, np.float32) for shape in shapes)
    together, alone = start.copy(), start.copy()
    add_matmul(left, right, together)
    for row in range(rows):
        add_matmul(left[row : row + 1], right, alone[row : row + 1])
    np.testing.assert_allclose(together, start + left @ right, atol=1e-4)
    assert np.array_equal(together, alone)


def test_the_arrays_file_is_safetensors_with_aligned_arrays(tmp_path):
    arrays = {
        "odd": np.arange(7, dtype=np.uint8),
        "empty": np.zeros((0, 3), np.float32),
        "turned": np.arange(6.0).reshape(2, 3).T,
    }
    write_arrays(arrays, tmp_path / "file")
    mapped = map_arrays(tmp_path / "file")
    for read in load_file(tmp_path / "file"), mapped:
        for name, array in arrays.items():
            assert read[name].dtype == array.dtype and np.array_equal(read[name], array)
    assert mapped["odd"].ctypes.data % 64 == mapped["turned"].ctypes.data % 64 == 0


def test_a_code_is_within_half_a_step_of_its_vector():
    vectors = np.random.default_rng(0).standard_normal((500, 8), np.float32)
    codes = Codes.of(vectors, -3 * vectors)
    assert (np.abs(codes.gru * codes.gru_steps - vectors) <= 0.501 * codes.gru_steps).all()
    assert (
        np.abs(codes.taste * codes.taste_steps + 3 * vectors) <= 0.501 * codes.taste_steps
    ).all()
    assert (np.abs(codes.gru).max(0) == 127).all()


def test_the_quick_power_is_close():
    powers = np.linspace(-60, 0, 2_001)
    np.testing.assert_allclose([quick_exp2(p) for p in powers], np.exp2(powers), rtol=1e-5)
    assert 0 <= quick_exp2(-np.inf) < 1e-29


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 2**32), st.floats(0, 1), st.sampled_from([7, 64, 130]))
def test_scans_agree_with_plain_numpy(seed, share, width):
    rng, state = np.random.default_rng(seed), RankingState(None, Rules(), "cpu")
    groups = [f"g{group}" if group < 20 else None for group in rng.integers(40, size=200)]
    state.put_items(Item(f"i{number}", group_id="before") for number in range(200))
    state.put_items(Item(f"i{n}", True, rng.random() < share, g) for n, g in enumerate(groups))
    arrays, allowed = state.catalog.arrays, state.catalog.allowed()
    banned = rng.integers(200, size=9, dtype=np.int32)
    products = open_products(arrays, allowed.bits, allowed.size, banned)
    expected = np.setdiff1d(
        arrays.leader[np.flatnonzero(state.catalog.available)], arrays.leader[banned]
    )
    assert sorted(products) == expected.tolist()

    codes = rng.integers(-127, 128, (200, width), np.int8)
    steps, query = rng.random(width, np.float32), rng.standard_normal(width, np.float32)
    scores = codes @ (steps * query)
    found = nearest(arrays, codes, steps, products, query, 5)
    np.testing.assert_allclose(scores[found], np.sort(scores[products])[::-1][:5], atol=2)


@pytest.mark.parametrize("width", [7, 64, 130])
def test_a_long_scan_finds_what_scoring_every_item_does(width):
    rng, state = np.random.default_rng(width), RankingState(None, Rules(), "cpu")
    state.put_items(Item(f"i{number}") for number in range(1_000))
    # The last ten are new items.
    codes, steps = rng.integers(-127, 128, (990, width), np.int8), np.ones(width, np.float32)
    new = 70 * rng.standard_normal((10, width), np.float32)
    arrays = state.catalog.arrays._replace(new_vectors=new)
    for query in np.vstack([codes[[0, 500, -2, -1]], new[:2]]).astype(np.float32):
        items = rng.permutation(1_000).astype(np.int32)
        everything = nearest(arrays, codes, steps, items, query, len(items))
        assert np.array_equal(nearest(arrays, codes, steps, items, query, 20), everything[:20])
