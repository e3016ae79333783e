import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsd.errors import BadInputError, Refusal
from opsd.imagers.chunks import gather
from opsd.science.regridding import plan_points

FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
    {"shuffle": True},
]
SHAPE = 23, 31
PLAN = plan_points(*np.random.default_rng(0).uniform(0, 31, (2, 60)), SHAPE)


@given(
    st.data(),
    st.sampled_from(FILTERS),
    st.sampled_from(["<u2", ">u2", "u1", ">f4"]),
    st.sampled_from([None, 0, 2]),
)
def test_any_storage_gives_what_h5py_gives(data, filters, dtype, level_axis):
    shape = {None: SHAPE, 0: (5, *SHAPE), 2: (*SHAPE, 5)}[level_axis]
    chunks = data.draw(st.none() | st.tuples(*(st.integers(1, size) for size in shape)))
    levels = (
        slice(None)
        if level_axis is None
        else slice(data.draw(st.integers(0, 2)), data.draw(st.integers(3, 5)))
    )
    with h5py.File.in_memory() as file:
        dataset = file.create_dataset("x", shape, dtype, chunks=chunks, fillvalue=7, **filters)
        # The rest is never written, so some chunks do not exist.
        dataset[:14] = np.random.default_rng(1).integers(1, 250, dataset[:14].shape)
        whole = dataset[:] if level_axis is None else np.moveaxis(dataset[:], level_axis, 0)[levels]
        (values,) = gather([dataset], PLAN, level_axis == 0, levels)
    assert values.dtype.isnative
    np.testing.assert_array_equal(values, whole[..., PLAN.rows, PLAN.columns])


def test_threads_share_large_chunks():
    image = np.random.default_rng(0).integers(1, 4096, (900, 900), np.uint16)
    plan = plan_points(*np.random.default_rng(0).uniform(0, 899, (2, 5000)), image.shape)
    with h5py.File.in_memory() as file:
        datasets = [
            file.create_dataset(f"x{n}", data=image + n, chunks=(250, 250), compression=1) for n in range(3)
        ]
        for n, values in enumerate(gather(datasets, plan)):
            np.testing.assert_array_equal(values, image[plan.rows, plan.columns] + n)


def test_a_chunk_that_skipped_its_filter_is_read_as_stored(tmp_path):
    image = np.arange(23 * 31, dtype="u2").reshape(SHAPE)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("x", SHAPE, "u2", chunks=SHAPE, compression="gzip")
        dataset.id.write_direct_chunk((0, 0), image.tobytes(), filter_mask=1)
    with h5py.File(tmp_path / "x.h5") as file:
        np.testing.assert_array_equal(gather([file["x"]], PLAN)[0], image[PLAN.rows, PLAN.columns])


def flipped_bit():
    stream = bytearray(zlib.compress(bytes(range(1, 63)) * 23, 0))
    stream[100] ^= 1
    return bytes(stream)


@pytest.mark.parametrize(
    "stream",
    [zlib.compress(bytes(2**24)), zlib.compress(b"short"), flipped_bit()],
    ids=["bomb", "short", "flip"],
)
def test_a_chunk_must_inflate_to_its_size_and_checksum(stream):
    with h5py.File.in_memory() as file:
        dataset = file.create_dataset("x", SHAPE, "u2", chunks=SHAPE, compression="gzip")
        dataset.id.write_direct_chunk((0, 0), stream)
        with pytest.raises(BadInputError) as caught:
            gather([dataset], PLAN)
    assert caught.value.reason == Refusal.DAMAGED


def test_millions_of_tiny_chunks_are_refused():
    plan = plan_points(*np.random.default_rng(0).uniform(0, 999, (2, 2000)), (1000, 1000))
    with h5py.File.in_memory() as file, pytest.raises(BadInputError, match="h5repack"):
        gather([file.create_dataset("x", (1000, 1000, 200), "u2", chunks=(1, 1, 1))], plan)
