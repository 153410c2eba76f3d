"""Bad input gets the right class, with the numbers in the message."""

import pickle

import numpy as np
import pytest
from support import needs_memory_limits, run

import strideview as sv

V = sv.zeros((2, 3), "int8")
DATA = bytearray(1024)
HUGE = 10**30
AXIS = np.exceptions.AxisError

CASES = [
    (lambda: sv.view(DATA, "int8", 5, strides=2**62), sv.LayoutError, str(2**62)),
    (lambda: sv.view(DATA, "int8", 5, strides=256), sv.LayoutError, "1025 .* 1024"),
    (lambda: sv.view(DATA, "int8", 2, strides=-1), sv.LayoutError, "1 bytes before"),
    (lambda: sv.view(DATA, "int8", 2, strides=-(2**63)), sv.LayoutError, str(2**63)),
    (lambda: sv.view(DATA, "int8", 2, strides=HUGE), sv.LayoutError, str(HUGE)),
    (lambda: sv.view(DATA, "int8", (2, 2), strides=(1,)), sv.LayoutError, "2 strides"),
    (lambda: sv.view(DATA, "int8", strides=(1,)), sv.LayoutError, "need a shape"),
    (lambda: sv.view(DATA, "int8", 0, offset=1025), sv.LayoutError, "1025"),
    (lambda: sv.view(DATA, "int8", offset=1025), sv.LayoutError, "1025"),
    (lambda: sv.view(DATA, "int8", 1, offset=2**63 - 1), sv.LayoutError, str(2**63 - 1)),
    (lambda: sv.view(DATA, "int8", 1, offset=-3), sv.LayoutError, "-3"),
    (lambda: sv.view(DATA, "int8", 1000), sv.LayoutError, "1000 .* 1024"),
    (lambda: sv.view(DATA, "V3"), sv.LayoutError, "1024 .* 3"),
    (lambda: sv.view([1, 2]), TypeError, "list"),
    (lambda: sv.view(np.array([None])), sv.DTypeError, "objects"),
    (lambda: sv.view(np.array(["a"], np.dtypes.StringDType())), sv.DTypeError, "objects"),
    (lambda: sv.zeros((2, -3)), sv.LayoutError, "-3"),
    (lambda: sv.zeros((2**40, 2**40)), sv.LayoutError, str(2**40)),
    (lambda: sv.zeros((2**40, 0, 2**40)), sv.LayoutError, str(2**40)),
    (lambda: sv.zeros(10**5000), sv.LayoutError, "overflows"),
    (lambda: sv.zeros((1,) * 65), sv.LayoutError, "64 axes, not 65"),
    (lambda: sv.zeros(iter(int, 1)), sv.LayoutError, "64 axes"),
    (lambda: sv.zeros(2**58), MemoryError, str(2**61)),
    (lambda: sv.zeros(2, "float33"), sv.DTypeError, "float33"),
    (lambda: sv.zeros(2, "S0"), sv.DTypeError, "0 bytes"),
    (lambda: sv.zeros(2, "3f4"), sv.DTypeError, "array type"),
    (lambda: sv.zeros(2, f"V{HUGE}"), sv.DTypeError, str(HUGE)),
    (lambda: sv.zeros(2, object), sv.DTypeError, "objects"),
    (lambda: sv.zeros(2, memory="disk"), sv.LayoutError, "disk"),
    (lambda: sv.zeros(2, order="K"), sv.LayoutError, "'K'"),
    (lambda: sv.zeros(2, row_align=0), sv.LayoutError, "0 bytes"),
    (lambda: sv.zeros(4, row_align=2**62), sv.LayoutError, "overflows"),
    (lambda: sv.zeros(2, row_align=64, row_axis=1), AXIS, "axis 1"),
    (lambda: sv.Layout(2, 0), sv.LayoutError, "not 0"),
    (lambda: V.transpose(0, 0), sv.LayoutError, "axis 0 is repeated"),
    (lambda: V.transpose(0), sv.LayoutError, r"\(2, 3\)"),
    (lambda: V.transpose(0, 2), AXIS, "axis 2"),
    (lambda: V.flip(HUGE), AXIS, str(HUGE)),
    (lambda: V.swapaxes(0, -(2**63)), sv.LayoutError, str(2**63)),
    (lambda: V.squeeze(1), sv.LayoutError, "axis 1"),
    (lambda: V.reshape(4), sv.LayoutError, r"6 elements, to \(4,\)"),
    (lambda: V.reshape(2**62, 2**62, -1), sv.LayoutError, str(2**62)),
    (lambda: V[:0].reshape(2**62, 2**62, 0), sv.LayoutError, str(2**62)),
    (lambda: V.T.reshape(6), sv.NeedsCopyError, r"\(3, 2\) with strides \(1, 3\).*\.copy\(\)"),
    (lambda: V.T.reinterpret("int16"), sv.NeedsCopyError, "stride 3"),
    (lambda: V.reinterpret("int16"), sv.LayoutError, "3 bytes"),
    (lambda: V.broadcast_to((2**62, 2, 3)), sv.LayoutError, str(2**62)),
    (lambda: V.sliding_window(4), sv.LayoutError, "4 .* 3"),
    (lambda: V.split(0), sv.LayoutError, "0 parts"),
    (lambda: V.split(10**12), sv.LayoutError, str(10**12)),
    (lambda: V.tiles((0, 1)), sv.LayoutError, r"\(0, 1\)"),
    (lambda: V.byte_view(-1), sv.LayoutError, "-1"),
    (lambda: V[2], IndexError, "index 2 .* length 2"),
    (lambda: V[HUGE], IndexError, str(HUGE)),
    (lambda: V[0, 0, 0], IndexError, "too many"),
    (lambda: V[..., ...], IndexError, "ellipsis"),
    (lambda: V[1.0], IndexError, "float"),
    (lambda: V[::0], sv.LayoutError, "zero"),
    (lambda: V[(None,) * 63], sv.LayoutError, "65 axes"),
    (lambda: V.item(), sv.LayoutError, "not 6"),
    (lambda: V.broadcast_to((2**59, 2, 3)).copy(), MemoryError, str(6 * 2**59)),
    (lambda: V.broadcast_to((2**59, 2, 3)).tobytes(), MemoryError, None),
    (lambda: V.fill([1, 2]), sv.LayoutError, r"\(2,\)"),
    (lambda: sv.copyto(V, V.T), sv.LayoutError, r"\(3, 2\) to \(2, 3\)"),
    (lambda: sv.copyto(V, 1.5), sv.DTypeError, "same_kind"),
    (lambda: sv.copyto(V, V, casting="any"), sv.LayoutError, "'any'"),
    (lambda: sv.copyto(V, V, scale=2), sv.DTypeError, "int8"),
    (lambda: sv.copyto(b"abc", 0), sv.ReadOnlyError, "read-only"),
    (lambda: sv.set_num_threads(0), sv.LayoutError, "not 0"),
    (lambda: V.map("x"), sv.LayoutError, "'x'"),
    (lambda: V.map(timeout=float("nan")), sv.LayoutError, "NaN"),
    (lambda: V.handle(), sv.NeedsCopyError, "shared"),
]


@pytest.mark.parametrize(("call", "error", "message"), CASES)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert not V.numpy().any()


def test_bounds_of_any_size_clamp():
    assert V[-HUGE:HUGE:HUGE, ::-HUGE].shape == (1, 1)
    assert V.diagonal(HUGE).shape == V.diagonal(-HUGE).shape == (0,)
    assert len(V.tiles((HUGE, HUGE))) == len(V.sliding_window(1, 0, HUGE)) == 1


@pytest.mark.parametrize(
    ("built_in", "names"),
    [
        (ValueError, "Layout NeedsCopy ReadOnly Closed Format"),
        (TypeError, "DType NotHost"),
        (RuntimeError, "Alias TooHard Device"),
    ],
)
def test_each_error_is_also_the_built_in_one(built_in, names):
    for name in names.split():
        assert {sv.Error, built_in} <= set(getattr(sv, name + "Error").__mro__)


@pytest.mark.parametrize("name", ["STRIDEVIEW_SIMD", "STRIDEVIEW_NUM_THREADS"])
def test_a_bad_setting_is_named(name):
    code = """
        try:
            sv.zeros(1 << 20).copy()
        except sv.LayoutError as error:
            print(error)
    """
    assert f"{name} is 'lots'" in run(code, **{name: "lots"})


@needs_memory_limits
@pytest.mark.memory
def test_running_out_of_memory_is_an_exception():
    code = """
        import resource
        view = sv.zeros((1 << 13, 1 << 14), "uint8")
        with open("/proc/self/statm") as statm:
            limit = int(statm.read().split()[0]) * resource.getpagesize() + (64 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        # Some interpreters have reserved a gigabyte for their own objects already.
        large = view.broadcast_to((32, *view.shape))
        shuffled = view.reshape(view.shape[::-1]).T
        in_place = lambda: sv.concatenate([shuffled], out=view)
        for call in (view.copy, large.tobytes, view.tolist, in_place):
            try:
                call()
            except MemoryError:
                print("refused")
    """
    assert run(code).split() == ["refused"] * 4


@pytest.mark.parametrize(
    "call",
    [
        lambda text: sv.zeros(1, text),
        lambda text: sv.zeros(1, memory=text),
        lambda text: sv.planes(DATA, text, 1, 1),
        lambda text: V[text],
        lambda text: V.map(text),
        lambda text: sv.map_file(text),
        lambda text: sv.DType([text] * 3),
    ],
)
def test_a_message_does_not_repeat_all_of_a_huge_input(call):
    with pytest.raises((sv.Error, OSError, IndexError)) as error:
        call("é" * 100_000)
    assert len(str(error.value)) < 2500


def test_what_functions_return_can_be_named(tmp_path):
    shared = sv.zeros(2, memory="shared")
    sv.save(tmp_path / "a", {})
    with shared.map("r"):
        values = shared.handle(), sv.overlap(V, V), *shared.conflicts("w"), sv.lease_stats()
    classes = [sv.Handle, sv.Overlap, sv.Conflict, sv.LeaseStats, sv.Tensors]
    assert [*map(type, values), type(sv.load(tmp_path / "a"))] == classes
