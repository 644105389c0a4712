import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from nextpick.ranking.ids import UNKNOWN, ItemIds
from nextpick.ranking.mapped import map_arrays, write_arrays
from nextpick.ranking.products import add_product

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
    add_product(left, right, together)
    for row in range(rows):
        add_product(left[row : row + 1], right, alone[row : row + 1])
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
