"""Every figure is compared with a plain computation, or with what SciPy allocates."""

import itertools
import json
import re
import subprocess
import sys
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from mempool import SparsityAnalysis, analyze_sparsity, recommend_optimizations
from mempool._sizes import format_size
from mempool._sparsity import bitmap
from mempool._sparsity.source import read_source

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

SHAPES = [(1, 1), (1, 390), (260, 1), (12, 18), (130, 66), (9, 8400), (8325, 10), (64, 64)]
FORMATS = ["coo", "csr", "csc", "bsr", "dia", "lil", "dok"]
DTYPES = ["?", "i1", "u2", "i8", "f2", "f4", ">f8", "g", "c16"]


def divisors(length):
    return [side for side in range(1, min(length, 1024) + 1) if length % side == 0]


def sample(shape, seed, dtype="f8"):
    """Return scattered blocks of a random shape, with holes, sometimes cut to a band."""
    rng = np.random.default_rng(seed)
    block = [rng.choice(divisors(n)[: 1 + seed * 2]) for n in shape]
    coarse = rng.random(np.floor_divide(shape, block)) < rng.choice([0.02, 0.2, 0.7])
    mask = np.kron(coarse, np.ones(block)) * (rng.random(shape) < rng.choice([0.9, 1]))
    return (np.triu(np.tril(mask, 3), -2) if seed % 4 == 3 else mask).astype(dtype)


def allocated(array):
    if isinstance(array, np.ndarray):
        return array.nbytes
    names = ("data", "indices", "indptr", "offsets")
    parts = [getattr(array, name) for name in names if hasattr(array, name)]
    return sum(part.nbytes for part in (*parts, *getattr(array, "coords", ())))


def check_advice(array, expected):
    """Run each recommendation, and check its figures and the values that it leaves."""
    analysis = analyze_sparsity(array)
    sizes = []
    for text in recommend_optimizations(analysis):
        claim, code = text.split("): ")
        scope = {"x": array, "scipy": scipy, "numpy": np}
        exec(code, scope)
        result = scope["y"]
        sizes.append(allocated(result))
        assert sizes[-1] < analysis.current_bytes
        assert f"save {format_size(analysis.current_bytes - sizes[-1])} " in claim
        assert claim.endswith(f"down to {format_size(sizes[-1])}")
        values = result.toarray() if scipy.sparse.issparse(result) else result
        assert np.array_equal(values[values != 0], expected[expected != 0])
        assert "pruning" in claim or np.array_equal(values.ravel(), expected.ravel())
    assert sizes == sorted(sizes)
    return sizes


def pattern_fields(array):
    stored = analyze_sparsity(array).to_dict()
    about_storage = ("shape", "device", "current_format", "current_bytes", "stored_entries")
    return {name: value for name, value in stored.items() if name not in about_storage}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shape", SHAPES)
def test_figures_match_plain_computation_and_scipy(shape, seed):
    array = sample(shape, seed, ["f8", "i1"][seed % 2])
    analysis = analyze_sparsity(array)
    mask = array != 0
    per_row = mask.sum(axis=1)
    rows, columns = mask.nonzero()
    assert (analysis.nnz, analysis.total_elements) == (mask.sum(), mask.size)
    assert analysis.sparsity == pytest.approx(1 - mask.mean())
    assert analysis.density_per_row == pytest.approx(mask.mean())
    assert (analysis.row_nnz_min, analysis.row_nnz_max) == (per_row.min(), per_row.max())
    assert analysis.row_nnz_median == np.median(per_row)
    assert analysis.row_nnz_std == pytest.approx(per_row.std())
    assert analysis.empty_rows == (per_row == 0).sum()
    assert analysis.empty_columns == (~mask.any(axis=0)).sum()
    assert analysis.diagonal_count == len(set(columns - rows))
    assert analysis.lower_bandwidth == (rows - columns).max(initial=0)
    assert analysis.upper_bandwidth == (columns - rows).max(initial=0)
    pairs = (mask[1:] & mask[:-1]).sum() + (mask[:, 1:] & mask[:, :-1]).sum()
    assert read_source(array).pattern.survey().adjacent_pairs == pairs

    coo = scipy.sparse.coo_array(array)
    assert pattern_fields(coo) == pattern_fields(array)
    for name in ("coo", "csr", "csc", "dia"):
        assert analysis.format_bytes[name] == allocated(coo.asformat(name))
    csr = coo.tocsr()
    best = csr.tobsr(analysis.block_shape)
    assert analysis.block_count == len(best.indices)
    assert analysis.block_occupancy == (mask.sum() / best.data.size if mask.any() else 0)
    every_size = [allocated(csr.tobsr(b)) for b in itertools.product(*map(divisors, shape))]
    assert analysis.format_bytes["bsr"] == allocated(best) == min(every_size)


@pytest.mark.parametrize("length", [1, 2, 3, 7, 31, 63, 64, 65, 127, 128, 129, 1000])
def test_blocks_are_counted_across_word_boundaries(length):
    mask = np.random.default_rng(length).random((6, length * 67)) < 0.3 / length
    expected = mask.reshape(3, 2, 67, length).any(axis=(1, 3)).sum()
    assert read_source(mask).pattern.block_counter(2)(length) == expected


@pytest.mark.parametrize("tile", [50, 3000, bitmap.TILE_ELEMENTS])
@pytest.mark.parametrize(
    "shape", [(70, 150), (3, 70, 20), (2, 1, 5, 200), (9, 4, 3, 2), (300, 2, 3)]
)
def test_layout_does_not_matter(shape, tile, monkeypatch):
    monkeypatch.setattr(bitmap, "TILE_ELEMENTS", tile)
    monkeypatch.setattr(bitmap, "LONG_LINE", 64)
    base = np.random.default_rng(0).random(shape) < 0.3
    for order in itertools.permutations(range(len(shape))):
        for view in (base.transpose(order), base.transpose(order)[::-1, ..., ::2]):
            matrix = scipy.sparse.coo_array(view.reshape(-1, view.shape[-1]))
            assert pattern_fields(view) == pattern_fields(matrix)


@pytest.mark.parametrize("shape", [(37, 301), (301, 37)])
def test_cell_counts(shape, monkeypatch):
    monkeypatch.setattr(bitmap, "TILE_ELEMENTS", 64)
    array = np.random.default_rng(1).random(shape) < 0.4
    by_row = np.add.reduceat(array.astype(int), range(0, shape[0], 5))
    expected = np.add.reduceat(by_row, range(0, shape[1], 7), axis=1)
    for stored in (array, scipy.sparse.csr_array(array)):
        assert np.array_equal(read_source(stored).pattern.cell_counts((5, 7)), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(60, 48), (2880,), (6, 10, 48)])
def test_advice_for_dense_arrays_delivers(shape, dtype):
    array = sample((60, 48), 3, dtype).reshape(shape)
    assert array.any()
    assert check_advice(array, array)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("name", FORMATS)
def test_advice_for_sparse_arrays_delivers(name, kind, index_type):
    advised = 0
    for seed in range(8):
        dense = sample((60, 48), seed)
        indices = tuple(axis.astype(index_type) for axis in dense.nonzero())
        array = kind((dense[indices], indices), shape=dense.shape).asformat(name)
        advised += len(check_advice(array, dense))
        if name not in ("lil", "dok"):
            assert analyze_sparsity(array).current_bytes == allocated(array)
    assert advised


@pytest.mark.parametrize("shape", [(2880,), (6, 10, 48)])
def test_sparse_arrays_of_other_ranks(shape):
    dense = sample((60, 48), 2).reshape(shape)
    array = scipy.sparse.coo_array(dense)
    assert read_source(array).pattern.survey() == read_source(dense).pattern.survey()
    analysis = analyze_sparsity(array)
    matrix = array.reshape(-1, shape[-1])
    assert analysis.format_bytes["csr"] == allocated(matrix.tocsr())
    check_advice(array, dense)


def test_duplicates_are_summed_and_stored_zeros_dropped_without_changing_the_input():
    values, rows, columns = [1.0, 5, -1, 0, 2, 2], [3, 0, 3, 1, 2, 2], [3, 1, 3, 1, 0, 0]
    array = scipy.sparse.coo_array((values, (rows, columns)), shape=(4, 4))
    analysis = analyze_sparsity(array)
    assert (analysis.nnz, analysis.stored_entries, analysis.empty_rows) == (2, 6, 2)
    assert check_advice(array, array.toarray())
    assert (array.data.tolist(), array.row.tolist()) == (values, rows)


@pytest.mark.parametrize("name", ["coo", "csr", "csc"])
def test_needlessly_wide_indices(name):
    diagonal = np.arange(50, dtype=np.int64)
    array = scipy.sparse.coo_array((np.ones(50), (diagonal, diagonal))).asformat(name)
    assert "32-bit" in "".join(recommend_optimizations(analyze_sparsity(array)))
    check_advice(array, np.eye(50))


def test_nan_is_a_nonzero_and_negative_zero_is_not():
    array = np.array([[np.nan, -0.0, np.inf, 5e-324, 0]])
    assert analyze_sparsity(array).nnz == analyze_sparsity(scipy.sparse.csr_array(array)).nnz == 3


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (2, 0, 3)])
def test_arrays_without_elements(shape):
    analysis = analyze_sparsity(np.zeros(shape))
    assert (analysis.nnz, analysis.sparsity, analysis.clustering_coefficient) == (0, 0, 0)
    assert recommend_optimizations(analysis) == []
    json.dumps(analysis.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "array",
    [
        np.ones((8, 9, 10)),
        np.float64(3),
        [[1, 2]],
        np.broadcast_to(np.eye(1, 50), (500, 50))[:, :1],
    ],
)
def test_no_advice_without_a_saving(array):
    assert recommend_optimizations(analyze_sparsity(array)) == []


def test_structure_decides_the_advice():
    rng = np.random.default_rng(0)
    scattered = analyze_sparsity((rng.random((240, 240)) < 0.05) * 1.0)
    blocked = analyze_sparsity(np.kron(rng.random((40, 40)) < 0.05, np.ones((6, 6))))
    assert scattered.clustering_coefficient < 0.05 < 0.8 < blocked.clustering_coefficient
    assert "CSR" in recommend_optimizations(scattered)[0]
    assert not re.search("BSR|DIA|pruning", "".join(recommend_optimizations(scattered)))
    assert "blocksize=(6, 6)" in recommend_optimizations(blocked)[0]
    assert "pruning" in "".join(recommend_optimizations(blocked))
    assert "DIA" in recommend_optimizations(analyze_sparsity(np.eye(101)))[0]


def peak_bytes(array):
    tracemalloc.start()
    try:
        return analyze_sparsity(array), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("side", [10**9, 2**62])
def test_huge_shapes_cost_only_their_entries(side):
    indices = ([side - 1, 0, 0, 1, 0], [0, side - 1, side - 2, side - 1, side - 1])
    array = scipy.sparse.coo_array((np.ones(5), indices), shape=(side, side))
    analysis, peak = peak_bytes(array)
    assert peak < 2**20
    assert (analysis.nnz, analysis.total_elements, analysis.empty_rows) == (4, side**2, side - 3)
    assert (analysis.lower_bandwidth, analysis.diagonal_count) == (side - 1, 3)
    assert analysis.format_bytes["csr"] == 4 * 16 + (side + 1) * 8


def test_a_long_side_widens_the_indices():
    array = scipy.sparse.coo_array(([1.0, 2.0], ([0, 2], [1, 5])), shape=(3, 2**31 + 1))
    analysis = analyze_sparsity(array)
    for name in ("coo", "csr", "dia"):
        assert analysis.format_bytes[name] == allocated(array.asformat(name))
    assert analysis.format_bytes["bsr"] == allocated(array.tobsr(analysis.block_shape))


@pytest.mark.parametrize("shape", [(2**22,), (2048, 2048), (2**21, 2), (128, 128, 256)])
@pytest.mark.parametrize("order", "CF")
def test_dense_arrays_need_little_extra_memory(shape, order):
    array = np.ones(shape, order=order)
    array[::3] = 0
    assert peak_bytes(array)[1] < array.nbytes / 10


class DeviceArray:
    """Stands in for cupy.ndarray, offering only what CuPy does without a kernel."""

    class Device:
        id = 1

        def __enter__(self):
            pass

        def __exit__(self, *details):
            pass

    device = Device()

    def __init__(self, host):
        self._host = host
        for name in ("shape", "strides", "dtype", "size", "ndim", "itemsize", "nbytes"):
            setattr(self, name, getattr(host, name))

    def __getitem__(self, slices):
        return DeviceArray(self._host[slices])

    def transpose(self, order):
        return DeviceArray(self._host.transpose(order))

    def reshape(self, *shape):
        view = self._host.reshape(shape)
        assert np.shares_memory(view, self._host)
        return DeviceArray(view)

    def get(self):
        assert self._host.flags.c_contiguous and self.size <= bitmap.TILE_ELEMENTS
        return self._host.copy()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_device_arrays_are_copied_in_bounded_contiguous_chunks(order, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=DeviceArray))
    monkeypatch.setattr(bitmap, "TILE_ELEMENTS", 500)
    host = sample((60, 48), 1).reshape(4, 15, 48).transpose(order)
    assert pattern_fields(DeviceArray(host)) == pattern_fields(host)
    assert analyze_sparsity(DeviceArray(host)).device == "cuda:1"


def test_json_round_trip():
    analysis = analyze_sparsity(scipy.sparse.csr_array(sample((12, 18), 1)))
    assert SparsityAnalysis.from_dict(json.loads(json.dumps(analysis.to_dict()))) == analysis
    with pytest.raises(ValueError, match="lacks shape"):
        SparsityAnalysis.from_dict({"nnz": 1})


@pytest.mark.parametrize(
    ("array", "error", "message"),
    [
        ("a.npy", TypeError, "not str"),
        (None, TypeError, "not NoneType"),
        (np.array(["a"]), TypeError, "dtype <U1"),
        (np.ma.array([1.0]), TypeError, "filled"),
        (np.broadcast_to(0.0, (10**6, 10**6)), ValueError, r"at most 2\*\*36"),
    ],
)
def test_unsuitable_input(array, error, message):
    with pytest.raises(error, match=message):
        analyze_sparsity(array)


def test_advice_needs_an_analysis():
    with pytest.raises(TypeError, match="result of analyze_sparsity"):
        recommend_optimizations(np.eye(3))


def test_dense_analysis_imports_no_optional_library():
    program = (
        "import sys, mempool, mempool._cli.sparsity\n"
        "mempool.recommend_optimizations(mempool.analyze_sparsity([[0] * 99]))\n"
        "assert not {'scipy', 'cupy', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_manual_examples_run():
    manual = (Path(__file__).parents[2] / "docs" / "sparsity.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
