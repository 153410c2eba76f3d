"""Each scheme against a checkpoint that its own library wrote, and whole models converted."""

import os

import bitsandbytes
import diffusers
import pytest
import safetensors.torch
import sentence_transformers
import torch
import transformers
from auto_round.export.export_to_awq import utils as awq
from auto_round_extension.torch import qlinear_torch_zp as gptq
from compressed_tensors import ModelCompressor
from compressed_tensors import quantization as ct
from compressed_tensors.quantization import utils as ct_utils
from quantised import saved
from support import convert, python
from transformers.integrations import finegrained_fp8, mxfp4

import strideview as sv

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded_and_uncompiled():
    torch.manual_seed(0)
    with torch.compiler.set_stance("force_eager"):
        yield


def assert_decodes(weight, expected):
    """`expected` is in float32, so every narrower type is that rounded once."""
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for part in (..., (..., slice(3, None), slice(5, -1))):
            ours = weight[part].copy(dtype=str(dtype).removeprefix("torch.")).torch()
            torch.testing.assert_close(ours, expected[part].to(dtype), atol=0, rtol=0)


def factors(linear, bits, size):
    """Scales and zero points for each group, as (outputs, groups)."""
    groups = linear.weight.detach().split(size, 1)
    scales = torch.stack([it.amax(1) - it.amin(1) for it in groups], 1) / (2**bits - 1)
    lowest = torch.stack([it.amin(1) for it in groups], 1)
    return scales.half().float(), (-lowest / scales).round().clamp(1, 2**bits - 1).int()


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(
    ("size", "is_reordered"), [(32, False), (128, False), (64, True), (-1, False)]
)
def test_scheme_gptq(bits, size, is_reordered, tmp_path):
    linear, own = torch.nn.Linear(352, 96, False), size if size > 0 else 352
    layer = gptq.QuantLinear(bits, size, 352, 96, False)
    layer.pack(linear, *factors(linear, bits, own), device="cpu")
    order = (torch.randperm(352) if is_reordered else torch.arange(352)).int() // own
    layer.register_buffer("g_idx", order)
    config = {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": size,
        "dynamic": {"+:other": {"bits": 5}},
    }
    weight = saved(tmp_path, config, layer.state_dict()).weights["l.weight"]
    layer.scales = layer.scales.float()
    # Its zero points of eight bits overflow the type that it unpacks them to.
    layer.dequant_dtype = torch.int32
    assert_decodes(weight, layer(torch.eye(352)).T)
    assert is_reordered or (
        weight.copy(dtype="f4").torch() - linear.weight
    ).abs().max() < 0.11 / 2 ** (bits - 1)


@pytest.mark.parametrize("size", [32, 128])
def test_scheme_awq(size, tmp_path):
    linear = torch.nn.Linear(384, 88, False)
    scales, zeros = (it.T.contiguous() for it in factors(linear, 4, size))
    layer = awq.WQLinear_GEMM.from_linear(linear, 4, size, scales=scales, zeros=zeros, device="cpu")
    config = {"quant_method": "awq", "bits": 4, "group_size": size, "version": "GEMM"}
    weight = saved(tmp_path, config, layer.state_dict()).weights["l.weight"]
    assert_decodes(
        weight, awq.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, size).T
    )


def test_scheme_mxfp4(tmp_path):
    blocks, scales = (
        torch.randint(256, (3, 40, 5, 16)).byte(),
        torch.randint(115, 135, (3, 40, 5)).byte(),
    )
    tensors = {"down_proj_blocks": blocks, "down_proj_scales": scales}
    weight = saved(tmp_path, {"quant_method": "mxfp4"}, tensors).weights["l.down_proj"]
    assert_decodes(weight, mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))


def test_scheme_fp8_of_transformers(tmp_path):
    config = transformers.FineGrainedFP8Config(weight_block_size=(32, 64))
    quantizer = type("Quantizer", (), {"quantization_config": config})()
    tensors = finegrained_fp8.Fp8Quantize(quantizer)._quantize_one("l.weight", torch.randn(96, 192))
    expected = finegrained_fp8.Fp8Dequantize(quantizer)._dequantize_one(
        *tensors.values(), torch.float32
    )
    assert_decodes(saved(tmp_path, config.to_dict(), tensors, "").weights["l.weight"], expected)


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("shape", "size"), [((300, 192), 64), ((37, 101), 64), ((9, 5, 7, 30), 128)]
)
def test_scheme_bitsandbytes(kind, is_nested, shape, size, tmp_path):
    options = dict(blocksize=size, quant_type=kind, compress_statistics=is_nested)
    codes, state = bitsandbytes.functional.quantize_4bit(torch.randn(shape), **options)
    tensors = {"weight": codes} | {f"weight.{k}": v for k, v in state.as_dict(packed=True).items()}
    weight = saved(tmp_path, {"quant_method": "bitsandbytes"}, tensors).weights["l.weight"]
    expected = bitsandbytes.functional.dequantize_4bit(codes, state)
    # Its own table of fp4 is rounded otherwise than the one that it saves.
    torch.testing.assert_close(
        weight.copy(dtype="f4").torch(), expected, atol=0, rtol=1e-5 * (kind == "fp4")
    )
    assert_decodes(weight, weight.copy(dtype="f4").torch())


def compress(model, presets, folder, ignore=()):
    """Quantises by rounding, saves, and leaves the model as its library decodes it."""
    groups = {name: ct.preset_name_to_scheme(name, [targets]) for name, targets in presets.items()}
    ct.apply_quantization_config(
        model, ct.QuantizationConfig(config_groups=groups, ignore=list(ignore))
    )
    for module in (it for it in model.modules() if hasattr(it, "weight_scale")):
        args, weight = module.quantization_scheme.weights, module.weight.detach()
        rows, columns = args.block_structure or (1, args.group_size or weight.shape[1])
        pooled = [
            torch.max_pool2d(it[None], (rows, columns), ceil_mode=True)[0]
            for it in (-weight, weight)
        ]
        low, high = (it.max() if args.strategy == "tensor" else it for it in pooled)
        overall = None
        if hasattr(module, "weight_global_scale"):
            overall = module.weight_global_scale.data = ct_utils.generate_gparam(
                -low.max(), high.max()
            )
        scale, zero = ct_utils.calculate_qparams(-low, high, args, overall)
        module.weight_scale.data.copy_(scale)
        if hasattr(module, "weight_zero_point"):
            module.weight_zero_point.data.copy_(zero)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(folder)
    else:
        safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text("{}")
    compressor.update_config(folder)
    compressor.decompress_model(model)


INTEGERS = "W4A16 W4A16_ASYM W8A16 W8A8 W2A16 W3A16 W5A16 W6A16 W7A16"
FLOATS = "FP8 FP8_DYNAMIC FP8_BLOCK NVFP4 MXFP4 MXFP8"


@pytest.mark.parametrize("preset", INTEGERS.split() + FLOATS.split())
def test_scheme_compressed_tensors(preset, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(384, 150), torch.nn.Linear(256, 8))
    compress(model, {preset: "0", "W8A16" if preset == "W4A16" else "W4A16": "1"}, tmp_path)
    weights = sv.load(tmp_path).weights
    assert set(weights) == {"0.weight", "0.bias", "1.weight", "1.bias"}
    for name in ("0.weight", "1.weight"):
        expected = model.get_parameter(name).detach()
        if expected.dtype == torch.float32 and preset != "MXFP8":
            assert_decodes(weights[name], expected)
        else:
            # It computes these in bfloat16.
            torch.testing.assert_close(
                weights[name].copy().torch(), expected.bfloat16(), atol=0, rtol=2**-6
            )


@pytest.mark.skipif("STRIDEVIEW_SIMD" in os.environ, reason="this is one of those runs")
def test_with_no_vectors_too():
    """tests/test_weights.py shows that the other instruction sets agree with this one."""
    python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "test_scheme",
        timeout=500,
        STRIDEVIEW_SIMD="scalar",
    )


NAME = "sentence-transformers/all-MiniLM-L6-v2"


def outputs(model, folder=NAME):
    words = transformers.AutoTokenizer.from_pretrained(folder)(
        "A view of any memory.", return_tensors="pt"
    )
    with torch.no_grad():
        return model.eval()(**words)[0].float()


@pytest.mark.parametrize("kind", ["pytorch_model.bin", "compressed-tensors", "bitsandbytes"])
def test_a_real_model_is_converted_by_one_command_and_loads_with_its_librarys_outputs(
    kind, tmp_path
):
    source, out = tmp_path / "source", tmp_path / "out"
    transformers.AutoTokenizer.from_pretrained(NAME).save_pretrained(source)
    options = {}
    if kind == "bitsandbytes":
        config = dict(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
        options = dict(
            quantization_config=transformers.BitsAndBytesConfig(**config), device_map="cpu"
        )
    model = transformers.AutoModel.from_pretrained(NAME, dtype=torch.float32, **options)
    if kind == "bitsandbytes":
        model.save_pretrained(source)
        model.dequantize(torch.float32)
    elif kind == "compressed-tensors":
        compress(model, {"W4A16_ASYM": "Linear"}, source)
    else:
        model.config.save_pretrained(source)
        torch.save(model.state_dict(), source / kind)
    convert(source, out, "--dtype", "float32")
    ours, report = transformers.AutoModel.from_pretrained(out, output_loading_info=True)
    assert not any(report.values()) and not hasattr(ours.config, "quantization_config")
    torch.testing.assert_close(outputs(ours, out), outputs(model), atol=1e-4, rtol=0)


def test_a_sentence_transformers_folder_converts_whole(tmp_path):
    model = sentence_transformers.SentenceTransformer(NAME)
    model.append(sentence_transformers.models.Dense(384, 16))
    model.save(str(tmp_path / "source"), safe_serialization=False)
    convert(tmp_path / "source", tmp_path / "out", "--dtype", "float16")
    assert not list((tmp_path / "out").rglob("*.bin"))
    ours = sentence_transformers.SentenceTransformer(str(tmp_path / "out")).float()
    torch.testing.assert_close(ours.encode(["a view"]), model.encode(["a view"]), atol=1e-3, rtol=0)


def test_a_diffusers_pipeline_converts_whole(tmp_path):
    blocks = dict(block_out_channels=(8,), norm_num_groups=4)
    unet = diffusers.UNet2DModel(
        8, down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), **blocks
    )
    pipeline = diffusers.LDMPipeline(diffusers.VQModel(**blocks), unet, diffusers.DDIMScheduler())
    pipeline.save_pretrained(
        tmp_path / "source", safe_serialization=False, variant="ema", max_shard_size="20KB"
    )
    convert(tmp_path / "source", tmp_path / "out", "--dtype", "bfloat16", "--variant", "ema")
    ours = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "out", use_safetensors=True)
    for part in ("unet", "vqvae"):
        theirs = {k: v.bfloat16().float() for k, v in getattr(pipeline, part).state_dict().items()}
        torch.testing.assert_close(getattr(ours, part).float().state_dict(), theirs, atol=0, rtol=0)
    assert ours(num_inference_steps=1).images[0].size == (8, 8)
