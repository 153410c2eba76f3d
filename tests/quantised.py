"""Random checkpoints in each scheme. tests/interop has those that the libraries wrote."""

import json

import ml_dtypes
import numpy as np

import strideview as sv


def tensors_config(format, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def schemes(rng, n, k):
    """By name, a config and the tensors of the module "l". `n` and `k` are multiples of 32."""

    def codes(*shape, dtype="u1"):
        return rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), "u1").view(dtype)[..., 0]

    def scales(*shape, dtype="f2"):
        return rng.uniform(0.01, 0.1, shape).astype(dtype)

    def blocks(length, size):
        return -(-length // size)

    def gptq(bits, order):
        tensors = dict(qweight=codes(k * bits // 32, n, dtype="i4"), scales=scales(groups, n))
        tensors |= dict(
            qzeros=codes(groups, n * bits // 32, dtype="i4"), g_idx=np.int32(order // 128)
        )
        return {"quant_method": "gptq", "bits": bits, "group_size": 128}, tensors

    groups, fp8 = blocks(k, 128), rng.normal(0, 50, (n, k)).astype(ml_dtypes.float8_e4m3fn)
    packed = dict(weight_packed=codes(n, k // 8, dtype="i4"), weight_shape=np.array([n, k]))
    state = dict(shape=[n, k], blocksize=64, nested_blocksize=256, nested_offset=0.04)
    return {
        "fp8 by block": (
            {"quant_method": "fp8", "weight_block_size": [128, 128]},
            dict(weight=fp8, weight_scale_inv=scales(blocks(n, 128), groups, dtype="f4")),
        ),
        "fp8 by channel": (
            tensors_config("float-quantized", type="float", num_bits=8, strategy="channel"),
            dict(weight=fp8, weight_scale=scales(n, 1)),
        ),
        "int8": (
            tensors_config("int-quantized", type="int", num_bits=8, strategy="channel"),
            dict(weight=codes(n, k, dtype="i1"), weight_scale=scales(n, 1)),
        ),
        "compressed-tensors 4-bit": (
            tensors_config(
                "pack-quantized", type="int", num_bits=4, strategy="group", group_size=128
            ),
            packed | dict(weight_scale=scales(n, groups)),
        ),
        "nvfp4": (
            {"quant_method": "modelopt", "quant_algo": "NVFP4"},
            dict(weight=codes(n, k // 2), weight_scale=(100 * scales(n, k // 16)).astype(fp8.dtype))
            | dict(weight_scale_2=np.float32(0.01)),
        ),
        "bitsandbytes": (
            {"quant_method": "bitsandbytes"},
            {
                "weight": codes(n * k // 2, 1),
                "weight.absmax": codes(n * k // 64),
                "weight.quant_map": np.linspace(-1, 1, 16, dtype="f4"),
                "weight.nested_absmax": scales(blocks(n * k // 64, 256), dtype="f4"),
                "weight.nested_quant_map": np.linspace(-1, 1, 256, dtype="f4"),
                "weight.quant_state.bitsandbytes__nf4": np.frombuffer(
                    json.dumps(state).encode(), "u1"
                ),
            },
        ),
        "mxfp4": (
            {"quant_method": "mxfp4"},
            dict(
                weight_blocks=codes(1, k, n // 32, 16), weight_scales=120 + codes(1, k, n // 32) % 9
            ),
        ),
        "awq": (
            {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"},
            dict(qweight=codes(k, n // 8, dtype="i4"), scales=scales(groups, n))
            | dict(qzeros=codes(groups, n // 8, dtype="i4")),
        ),
        "gptq 4-bit": gptq(4, np.arange(k)),
        "gptq 3-bit": gptq(3, np.arange(k)),
        "gptq 4-bit, reordered": gptq(4, rng.permutation(k)),
    }


NAMES = list(schemes(np.random.default_rng(0), 32, 32))


def saved(folder, config, tensors, module="l.", **more):
    folder.mkdir(exist_ok=True)
    sv.save(folder / "model.safetensors", {module + name: it for name, it in tensors.items()})
    if config is not None:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config} | more))
    return sv.load(folder)
