"""Colour conversion and resizing, beside the library whose bits they give and the fastest others.

python benches/frames.py [--threads N] [--rounds N] [part of a case's name]

A peer resizes, and our `stack` then casts and lays out its result, so only its resize is compared.
"""

import argparse
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from method import Call, floors, optional, print_table, progress, race

import strideview as sv

os.environ["EDGEFIRST_FORCE_BACKEND"] = "cpu"
av, cv2, torch, Image = map(optional, ["av", "cv2", "torch", "PIL.Image"])
vision, fir = optional("torchvision.transforms.v2.functional"), optional("cykooz_resizer")
rng = np.random.default_rng(0)
HD, FACTORS = (1080, 1920), {"scale": 1 / (255 * np.float32([0.229, 0.224, 0.225])), "bias": -2.0}


class Case(NamedTuple):
    source: str
    size: tuple[int, int]
    method: str
    like: str
    dtype: str = "float32"
    fit: str = "stretch"


def picture(*size: int) -> Any:
    return rng.integers(0, 256, (*size, 3), "u1")


def crops(images: list[Any], low: float, high: float) -> list[Any]:
    def part(length: int) -> slice:
        own = int(length * rng.uniform(low, high))
        return slice(start := rng.integers(length - own + 1), start + own)

    return [image[part(len(image)), part(image.shape[1])] for image in images]


SOURCES = {
    "NV12 720p": lambda: (720, 1280),
    "NV12 1080p": lambda: HD,
    "NV12 1440p": lambda: (1440, 2560),
    "VGA": lambda: [picture(480, 640)],
    "1080p": lambda: [picture(*HD)],
    "1080p, mirrored BGR": lambda: [picture(*HD)[:, ::-1, ::-1]],
    "1080p, channels first": lambda: [picture(*HD).transpose(2, 0, 1).copy().transpose(1, 2, 0)],
    "12 megapixels": lambda: [picture(3000, 4000)],
    "12 megapixels, upright": lambda: [picture(4000, 1800)],
    "64 crops": lambda: crops([picture(375, 500) for _ in range(64)], 0.4, 1),
    "100 boxes": lambda: crops([picture(*HD)] * 100, 0.04, 0.2),
}
CASES = [
    *(
        Case(f"NV12 {it}", (640, 640), "bilinear", "opencv", fit="contain")
        for it in ("720p", "1080p", "1440p")
    ),
    Case("NV12 1080p", HD, "bilinear", "opencv", "uint8"),
    Case("NV12 1080p", (224, 224), "bicubic", "torch"),
    *(
        Case("1080p", (784, 784), "bicubic", like, dtype)
        for like in ("pillow", "torch")
        for dtype in ("float32", "uint8")
    ),
    *(Case("1080p", (500, 700), method, "opencv", "uint8") for method in ("bilinear", "nearest")),
    *(
        Case(f"1080p, {it}", (448, 448), "bilinear", like)
        for it in ("mirrored BGR", "channels first")
        for like in ("torch", "opencv")
    ),
    *(Case("VGA", (1024, 1024), "bilinear", like, "uint8") for like in ("torch", "opencv")),
    Case("12 megapixels", (336, 448), "bicubic", "pillow"),
    Case("12 megapixels, upright", (512, 256), "lanczos", "pillow"),
    *(Case("64 crops", (224, 224), "bilinear", like) for like in ("pillow", "torch", "opencv")),
    Case("64 crops", (224, 224), "bilinear", "opencv", "uint8"),
    Case("100 boxes", (128, 64), "bilinear", "pillow"),
]


def resizers(case: Case, size: tuple[int, int], threads: int) -> Iterator[tuple[str, Any, Any]]:
    """Each peer of this filter: what makes its kind of image, untimed, and what resizes that."""
    method, wide = case.method, size[::-1]
    if case.like == "pillow" and Image:
        flag = Image.Resampling[method.upper()]
        yield "same bits", Image.fromarray, lambda image: np.asarray(image.resize(wide, flag))
    if case.like == "torch" and vision:
        mode = vision.InterpolationMode(method)

        def with_torch(image: Any) -> Any:
            # PyTorch has no negative strides.
            image = sv.ascontiguousarray(image) if min(image.strides) < 0 else image
            return vision.resize(torch.from_numpy(image).permute(2, 0, 1), size, mode).permute(
                1, 2, 0
            )

        yield "same bits", np.asarray, with_torch
    if case.like == "opencv" and cv2:
        flag = cv2.INTER_NEAREST if method == "nearest" else cv2.INTER_LINEAR

        def with_opencv(image: Any) -> Any:
            image = image if image.strides[1:] == (3, 1) else sv.ascontiguousarray(image)
            return image if image.shape[:2] == size else cv2.resize(image, wide, interpolation=flag)

        yield "same bits", np.asarray, with_opencv
    # Its bilinear is OpenCV's filter, and the others are antialiased.
    if (kornia := optional("kornia_rs")) and (case.like == "opencv" or method != "bilinear"):
        yield (
            "kornia-rs",
            np.asarray,
            lambda it: kornia.imgproc.resize(sv.ascontiguousarray(it), size, method),
        )
    if fir and case.like != "opencv" and "NV12" not in case.source:
        kind = fir.ResizeAlg.convolution(
            fir.FilterType[{"bicubic": "catmull_rom", "lanczos": "lanczos3"}.get(method, method)]
        )
        options, resizer = (
            fir.ResizeOptions(
                kind, thread_pool=fir.ResizerThreadPool(threads) if threads > 1 else None
            ),
            fir.Resizer(),
        )
        out = fir.ImageData(*wide, fir.PixelType.U8x3)

        def with_fir(image: Any) -> Any:
            resizer.resize(image, out, options)
            return np.frombuffer(out.get_buffer(), "u1")[: 3 * size[0] * size[1]].reshape(*size, 3)

        yield (
            "fast_image_resize",
            lambda it: fir.ImageData(*it.shape[1::-1], fir.PixelType.U8x3, it.tobytes()),
            with_fir,
        )


def converters(case: Case, nv12: Any, size: tuple[int, int]) -> Iterator[tuple[str, Call]]:
    """The peers that convert and resize in one call."""
    height, width = len(nv12) * 2 // 3, nv12.shape[1]
    if av:
        frame, scaler = (
            av.VideoFrame.from_ndarray(nv12, "nv12"),
            av.video.reformatter.VideoReformatter(),
        )
        flag = "FAST_BILINEAR" if case.like == "opencv" else case.method.upper()
        yield (
            "swscale",
            lambda: scaler.reformat(frame, *size[::-1], "rgb24", interpolation=flag).to_ndarray(),
        )
    if case.like == "opencv" and (edge := optional("edgefirst.image")):
        processor = edge.ImageProcessor()
        src, dst = (
            processor.create_image(width, height, edge.PixelFormat.Nv12),
            processor.create_image(*size[::-1], edge.PixelFormat.Rgb),
        )
        with src.map() as mapped:
            np.frombuffer(mapped, "u1")[: nv12.size] = nv12.ravel()

        def with_edgefirst() -> Any:
            processor.convert(src, dst)
            return pixels

        pixels = np.zeros((*size, 3), "u1")
        yield "edgefirst-image", with_edgefirst


def contenders(case: Case, threads: int) -> dict[str, Call]:
    images, nv12 = SOURCES[case.source](), None
    if isinstance(images, tuple):
        nv12 = rng.integers(0, 256, (images[0] * 3 // 2, images[1]), "u1")
        images = [sv.frame(sv.planes(nv12, "nv12", *images[::-1]), "nv12", matrix="bt601")]
    is_float = case.dtype != "uint8"
    out = np.zeros((len(images), *((3, *case.size) if is_float else (*case.size, 3))), case.dtype)
    last, factors = (out.transpose(0, 2, 3, 1), FACTORS) if is_float else (out, {})
    top, left, *size = sv.placement(images[0].shape[:2], case.size, case.fit)
    keywords = dict(
        like=case.like, fit=case.fit, fill=114, channels_first=is_float, out=out, **factors
    )
    calls: dict[str, Call] = {
        "strideview": lambda: sv.resize(images, None, case.method, **keywords)
    }
    expected = calls["strideview"]().numpy().copy()

    def finish(resized: list[Any]) -> None:
        if case.fit == "contain":
            widths = [
                (top, case.size[0] - top - size[0]),
                (left, case.size[1] - left - size[1]),
                (0, 0),
            ]
            resized = [sv.pad(resized[0], widths, constant_values=114)]
        if is_float or len(resized) > 1:
            sv.stack(resized, out=last, **factors)
        else:
            results[:] = resized

    results: list[Any] = []
    for name, prepare, resize in resizers(case, tuple(size), threads):
        own = [prepare(image if nv12 is None else image.copy().numpy()) for image in images]
        calls[name] = lambda own=own, resize=resize: finish([resize(image) for image in own])
        if name == "same bits":
            calls[name]()
            np.testing.assert_array_equal(results or out, expected)
        if nv12 is not None:
            calls[name] = lambda resize=resize: finish(
                [resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12))]
            )
    for name, convert in converters(case, nv12, tuple(size)) if nv12 is not None else ():
        calls[name] = lambda convert=convert: finish([convert()])
    return calls | floors(out.nbytes)


def growth() -> None:
    def took(images: Any, size: tuple[int, int]) -> float:
        return race({"": lambda: sv.resize(images, size, "bicubic")}, 3)[""] * 1e3

    frame, rows = picture(*HD), {}
    for name, job in [
        ("1,000 and 10,000 crops", lambda n: (crops([frame] * 1000 * n, 0.02, 0.05), (32, 32))),
        (
            "10 and 100 megapixels",
            lambda n: (np.ones((1000 * n, 10_000, 3), "u1"), (100 * n, 1000)),
        ),
    ]:
        once, tenfold = took(*job(1)), took(*job(10))
        rows[name] = {"n, ms": once, "10 n, ms": tenfold, "ratio": tenfold / once}
    print_table("Growth", rows, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name", nargs="?", default="")
    parser.add_argument("--threads", type=int, default=sv.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(args.threads)
    for module, setter in [
        (sv, "set_num_threads"),
        (torch, "set_num_threads"),
        (cv2, "setNumThreads"),
    ]:
        if module:
            getattr(module, setter)(args.threads)
    table = {}
    for number, case in enumerate(CASES):
        size = " x ".join(map(str, case.size)) + (" letterbox" if case.fit == "contain" else "")
        name = f"{case.source} to {size} {case.dtype}, {case.like} {case.method}"
        if args.name in name:
            progress(number, len(CASES), name)
            times = race(contenders(case, args.threads), args.rounds)
            floor = min(times.pop(key) for key in list(times) if key.startswith("floor"))
            ratio = (
                {"times as fast": times["same bits"] / times["strideview"]}
                if "same bits" in times
                else {}
            )
            table[name] = ratio | {
                peer: took * 1e3 for peer, took in (times | {"floor": floor}).items()
            }
    print_table(f"ms, {args.threads} threads", table)
    if not args.name:
        growth()
