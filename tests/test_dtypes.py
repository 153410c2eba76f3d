"""bfloat16, the float8 kinds and block types."""

import gc

import ml_dtypes
import numpy as np
import pytest
from support import run

import strideview as sv

FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
SMALL_FLOATS = ["bfloat16", *(f"float8_{kind}" for kind in FLOAT8)]


def assert_same_floats(ours, theirs):
    nan = np.isnan(theirs.astype("f4"))
    assert (np.isnan(ours.astype("f4")) == nan).all()
    assert ours[~nan].tobytes() == theirs[~nan].tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["float16", *SMALL_FLOATS])
def test_casts_round_as_numpy_and_ml_dtypes_do(name, rng):
    dtype = np.dtype(name)
    every = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    exact = every.astype("f4")
    assert_same_floats(sv.view(every).copy(dtype="float32").numpy(), exact)
    ordered = np.unique(exact[np.isfinite(exact)]).astype("f8")
    ties = ((ordered[1:] + ordered[:-1]) / 2).astype("f4")
    near = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
    values = np.concatenate([exact, ties, *near, np.frombuffer(rng.bytes(400_000), "f4")])
    assert_same_floats(sv.view(values).copy(dtype=name).numpy(), values.astype(dtype))
    # Going by way of the nearest float32 would round these twice.
    barely = [np.nextafter(ties.astype("f8"), end) for end in (-np.inf, np.inf)]
    whole = [ties[abs(ties) < 2.0**bits].astype(t) for bits, t in ((31, "i4"), (63, "i8"))]
    whole = [numbers + step for numbers in whole for step in (-1, 0, 1)]
    for other in (values.astype("f8"), np.arange(-300, 300), *barely, *whole, whole[-1].view("u8")):
        assert_same_floats(sv.view(other).copy(dtype=name).numpy(), other.astype(dtype))


@pytest.mark.parametrize("name", [*SMALL_FLOATS, "float4_e2m1fn", "int4"])
def test_ml_dtypes_arrays_come_back_as_themselves(name):
    array = np.ones((2, 3), name).T
    view = sv.view(array)
    assert view.dtype == name == sv.DType(getattr(ml_dtypes, name)) and view.dtype.block_size == 1
    for back in (view.numpy(), np.asarray(view)):
        assert back.dtype == array.dtype and back.ctypes.data == array.ctypes.data


def test_only_numpy_needs_ml_dtypes():
    code = """
        sys.modules["ml_dtypes"] = None
        view = sv.zeros(2, "bfloat16")
        view[:] = [1.5, 257]
        print(view.tolist(), view[0], view.tobytes().hex())
        try:
            view.numpy()
        except sv.DTypeError as error:
            print("ml_dtypes" in str(error))
    """
    assert run(code).splitlines() == ["[1.5, 256.0] 1.5 c03f8043", "True"]


@pytest.mark.parametrize(
    ("name", "elements", "size"), [("q4_0", 32, 18), ("Q6_K", 256, 210), ("float4_e2m1fn_x2", 2, 1)]
)
def test_block_types_count_elements_and_step_in_blocks(name, elements, size, rng):
    dtype, data = sv.DType(name), np.frombuffer(rng.bytes(15 * size), "u1").reshape(3, 5 * size)
    assert (dtype.block_size, dtype.block_bytes) == (elements, size)
    assert dtype.bytes_for(7 * elements) == 7 * size
    view = sv.view(data, dtype, (3, 5 * elements))
    assert (view.strides, view.itemsize, view.nbytes) == ((5 * size, size), size, data.nbytes)
    part = view[::-1, elements : 3 * elements]
    assert part.copy().tobytes() == data[::-1, size : 3 * size].tobytes()
    assert part.reinterpret("uint8").reinterpret(dtype).layout == part.layout
    assert [piece.shape[1] // elements for piece in view.split(2, 1)] == [3, 2]
    assert view.reshape(15, -1).shape == (15, elements)
    cuts = [lambda: view[:, 1:], lambda: view[0, 0], lambda: view.T, lambda: view.flip(1)]
    cuts += [lambda: view.reshape(-1, 1), lambda: view.tiles((1, 1)), lambda: view[..., None]]
    for cut in [*cuts, lambda: dtype.bytes_for(1), lambda: sv.zeros(3, dtype)]:
        with pytest.raises(sv.LayoutError, match=f"blocks of {elements}"):
            cut()
    for use in (sv.View.numpy, np.asarray, sv.View.tolist):
        with pytest.raises(sv.DTypeError, match="reinterpret"):
            use(view)


def test_a_dtypes_finalizer_never_sees_a_half_built_view():
    source, seen = sv.zeros(7, "u1"), []

    class Spy:
        def __del__(self):
            views = [o for o in gc.get_objects() if type(o) is sv.View]
            seen.extend(view.shape for view in views if view.memory is source.memory)

    class Spec:
        @property
        def dtype(self):
            return np.dtype("V3", metadata={"spy": Spy()})

    with pytest.raises(sv.LayoutError):
        source.reinterpret(Spec())
    gc.collect()
    assert seen == [(7,)]
