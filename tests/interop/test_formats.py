"""Files written and read by the formats' own libraries, and frames laid out by FFmpeg."""

import ctypes
from fractions import Fraction

import av
import gguf
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from av.video.format import names

import strideview as sv

TYPES = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float8_e4m3fn]


def test_safetensors_files_go_both_ways(tmp_path):
    tensors = {f"é.{t}": torch.arange(24).reshape(4, 6).to(t) for t in TYPES}
    safetensors.torch.save_file(tensors | {"0-d": torch.tensor(2.0)}, tmp_path / "a", {"k": "v"})
    loaded = sv.load(tmp_path / "a")
    assert loaded["0-d"].item() == 2 and loaded.metadata == {"k": "v"}
    sv.save(tmp_path / "b", {name: loaded[name].T[1::2] for name in tensors}, loaded.metadata)
    with safetensors.safe_open(tmp_path / "b", "pt") as file:
        assert file.metadata() == {"k": "v"}
        for name, tensor in tensors.items():
            saved = file.get_tensor(name)
            assert saved.dtype == tensor.dtype and saved.float().equal(tensor.float().T[1::2])


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_gguf_scalars_and_metadata_in_either_byte_order(tmp_path, order):
    writer = gguf.GGUFWriter(tmp_path / "a", "llama", endianess=order)
    writer.add_custom_alignment(128)
    writer.add_array("tokens", ["a", "重"])
    writer.add_float32("rate", 0.5)
    writer.add_uint64("large", 2**64 - 1)
    arrays = {t: np.arange(30, dtype=t).reshape(2, 3, 5) for t in ("f4", "f2", "i1", "i8")}
    for name, array in arrays.items():
        writer.add_tensor(name, array.copy())
    finish(writer)
    loaded = sv.load(tmp_path / "a")
    assert {n: v.tolist() for n, v in loaded.items()} == {n: a.tolist() for n, a in arrays.items()}
    assert [loaded.metadata[key] for key in ("tokens", "rate", "large")] == [
        ["a", "重"],
        0.5,
        2**64 - 1,
    ]


def test_every_ggml_type_has_the_gguf_packages_bytes(tmp_path, rng):
    writer, written = gguf.GGUFWriter(tmp_path / "a", "llama"), {}
    for kind, (elements, size) in gguf.GGML_QUANT_SIZES.items():
        # The package's size for Q8_1 disagrees with ggml's own header.
        if elements > 1 and kind.name != "Q8_1":
            written[kind.name] = elements, rng.integers(256, size=(3, 2 * size), dtype="u1")
            writer.add_tensor(kind.name, written[kind.name][1], raw_dtype=kind)
    finish(writer)
    loaded = sv.load(tmp_path / "a")
    for name, (elements, data) in written.items():
        assert (loaded[name].dtype, loaded[name].shape) == (name.lower(), (3, 2 * elements))
        assert loaded[name].tobytes() == data.tobytes()


def test_a_column_shard_of_a_quantised_weight_dequantises_to_those_columns(rng):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(rng.standard_normal((4, 96), "f4"), kind)
    shard = sv.view(blocks).reinterpret("q8_0")[:, 32:].copy().reinterpret("uint8").numpy()
    assert (gguf.dequantize(shard, kind) == gguf.dequantize(blocks, kind)[:, 32:]).all()


ALIASES = {"rgb": "rgb24", "bgr": "bgr24", "yuyv": "yuyv422", "p010": "p010le", "i420": "yuv420p"}


def has_whole_samples(name):
    """Whether FFmpeg describes each sample as whole bytes of its own."""
    format = av.VideoFormat(name)
    if format.is_bayer or name == "uyyvyy411":
        return format.is_bayer
    packed = ("rgb4", "bgr4", "rgb5", "bgr5", "rgb8", "bgr8", "x2", "xv30", "v30x")
    is_packed = name.startswith(packed) and "48" not in name
    is_odd = format.has_palette or format.is_bit_stream
    return bool(format.components) and not (is_packed or is_odd)


@pytest.mark.parametrize("size", [(64, 48), (53, 31)])
@pytest.mark.parametrize("name", [*ALIASES, *filter(has_whole_samples, sorted(names))])
def test_planes_have_the_bytes_that_ffmpeg_keeps(name, size, rng):
    frame = av.VideoFrame(*size, ALIASES.get(name, name))
    for plane in frame.planes:
        plane.update(rng.bytes(plane.buffer_size))
    encoder = av.CodecContext.create("rawvideo", "w")
    encoder.width, encoder.height, encoder.pix_fmt = *size, frame.format.name
    [packed] = map(bytes, encoder.encode(frame))
    pitches = [plane.line_size for plane in frame.planes]
    padded = sv.planes(b"".join(map(bytes, frame.planes)), name, *size, pitches)
    for planes in (padded, sv.planes(packed, name, *size)):
        assert b"".join(plane.tobytes() for plane in planes) == packed
    # Samples are as wide as FFmpeg's, and in its byte order.
    bits = 16 if "16" in name and frame.format.is_bayer else frame.format.components[0].bits
    assert planes[0].itemsize == -(-bits // 8)
    assert (planes[0].dtype.dtype.byteorder == ">") == frame.format.is_big_endian


@pytest.mark.parametrize("name", ["rgb24", "yuv420p", "yuv422p10le", "nv21"])
def test_the_negative_pitch_of_a_flipped_frame_gives_its_rows(name, rng):
    frame, graph = av.VideoFrame(54, 32, name), av.filter.Graph()
    for plane in frame.planes:
        plane.update(rng.bytes(plane.buffer_size))
    source = graph.add_buffer(width=54, height=32, format=name, time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("vflip"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    flipped = graph.vpull().planes
    assert all(plane.line_size < 0 for plane in flipped)
    start = min(plane.buffer_ptr for plane in frame.planes)
    end = max(plane.buffer_ptr + plane.buffer_size for plane in frame.planes)

    def viewed(planes):
        pitches, tops = zip(*((p.line_size, p.buffer_ptr - start) for p in planes), strict=True)
        return sv.planes(data, name, 54, 32, pitches, tops)

    data = (ctypes.c_ubyte * (end - start)).from_address(start)
    upright = viewed(frame.planes)
    assert [p.tolist() for p in viewed(flipped)] == [p[::-1].tolist() for p in upright]
