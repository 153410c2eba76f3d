"""Compiles kernels.cu to kernels.ptx with NVRTC, which needs no GPU.

With --check it changes nothing, and fails if the two disagree.
"""

import ctypes
import sys
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
NOTICE = b"// @generated from kernels.cu by `make ptx`. Do not edit.\n"
# Drivers translate PTX for any later GPU. A fused multiply-add would round unlike the CPU.
OPTIONS = ["--gpu-architecture=compute_60", "--std=c++17", "--fmad=false", f"-I{HERE}"]


def compiled(options: list[str]) -> bytes:
    files = metadata.files("nvidia-cuda-nvrtc-cu11") or []
    # The first is what the second loads by name.
    for name in ("libnvrtc-builtins.so", "libnvrtc.so"):
        nvrtc = ctypes.CDLL(str(next(f.locate() for f in files if f.name.startswith(name))))
    program, source = ctypes.c_void_p(), (HERE / "kernels.cu").read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
    argv = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    failed = nvrtc.nvrtcCompileProgram(program, len(argv), argv)

    def output(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, buffer)
        return buffer.value

    sys.stderr.buffer.write(output("ProgramLog"))
    if failed:
        sys.exit(f"NVRTC failed with error {failed}")
    return output("PTX")


if __name__ == "__main__":
    ptx, target = NOTICE + compiled(OPTIONS), HERE / "kernels.ptx"
    if sys.argv[1:] != ["--check"]:
        target.write_bytes(ptx)
    elif ptx != target.read_bytes():
        sys.exit("kernels.ptx is not what kernels.cu compiles to. Run make ptx.")
