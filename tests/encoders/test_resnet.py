import platform

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.stock_encoder import TO_TENSOR, StockResNet
from dsca_ray.config.encoder import EncoderSettings
from dsca_ray.encoders import kernels, resnet
from dsca_ray.encoders.batching import CudaBatches
from dsca_ray.encoders.encoder import load_encoder
from dsca_ray.encoders.locate import located
from dsca_ray.encoders.winograd import Winograd
from tests.encoders.reference import least_cosine, noise, plain_tokens

CPU = torch.device("cpu")
FLOAT32 = EncoderSettings(precision="float32")


@pytest.fixture(scope="module")
def timm_tokens():
    with located(FLOAT32) as checkpoint:
        model = StockResNet(str(checkpoint.folder))
    return lambda patches: plain_tokens(model, TO_TENSOR, patches)


@pytest.mark.parametrize("kind", ["tissue", "blanks"])
def test_every_token_agrees_with_float32_timm(kind, request, device, timm_tokens):
    patches = request.getfixturevalue(kind)
    tokens, reference = load_encoder(EncoderSettings(), device, 256)(patches), timm_tokens(patches)
    assert tokens.dtype == np.float16
    assert tokens.shape == (len(patches), 1024)
    assert least_cosine(tokens, reference) >= 0.999
    lengths = np.linalg.norm(tokens.astype(np.float32), axis=1)
    np.testing.assert_allclose(lengths, np.linalg.norm(reference, axis=1), rtol=0.02)


@pytest.mark.parametrize("px", [64, 50, 37])
def test_float32_is_exact_at_any_patch_size(px, timm_tokens):
    patches = noise(2, px)
    np.testing.assert_allclose(load_encoder(FLOAT32, CPU, px)(patches), timm_tokens(patches), rtol=1e-3, atol=1e-5)


def test_without_fused_kernels_the_tokens_are_the_same(monkeypatch, timm_tokens):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    encoder, patches = load_encoder(EncoderSettings(), CPU, 64), noise(2, 64)
    assert encoder.dtype == torch.float32
    assert resnet.convolution_for(CPU) is kernels.Convolution
    np.testing.assert_allclose(encoder(patches), timm_tokens(patches), rtol=1e-3, atol=1e-5)


def test_a_cpu_that_only_emulates_bfloat16_uses_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert kernels.fastest_dtype(CPU) == torch.float32


def test_a_token_does_not_depend_on_its_batch_mates(device):
    px, count = (256, 700) if device.type == "cuda" else (96, 11)
    patches = noise(count, px)
    patches.flags.writeable = False
    encoder = load_encoder(EncoderSettings(), device, px)
    together = encoder(patches)
    np.testing.assert_array_equal(encoder(patches[::-1]), together[::-1])
    np.testing.assert_array_equal(encoder(patches[6:7]), together[6:7])
    np.testing.assert_array_equal(load_encoder(EncoderSettings(), device, px)(patches[3:]), together[3:])


def test_no_patches_give_no_tokens_and_other_arrays_are_refused():
    encoder = load_encoder(EncoderSettings(), CPU, 32)
    assert encoder(noise(0, 32)).shape == (0, 1024)
    for wrong in (noise(1, 64), noise(1, 32) / 255):
        with pytest.raises(ValueError, match=r"uint8 \[n, 32, 32, 3\]"):
            encoder(wrong)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_gpu_batch_shrinks_until_it_fits():
    gpu = torch.device("cuda")
    a_twentieth = torch.cuda.get_device_properties(gpu).total_memory // 20

    def hungry(pixels):
        torch.empty(len(pixels) * a_twentieth, dtype=torch.uint8, device=gpu)
        return pixels[:, 0, 0]

    batches, patches = CudaBatches.largest(hungry, gpu, 8), noise(100, 8)
    assert batches.size < 20
    np.testing.assert_array_equal(batches(patches), patches[:, 0, 0])
    torch.cuda.empty_cache()


@given(st.integers(1, 9), st.sampled_from([torch.float32, torch.bfloat16, torch.float16]))
def test_max_pool_equals_torchs(side, dtype):
    x = (
        torch.randn(2, side, side, 5, generator=torch.Generator().manual_seed(side))
        .relu()
        .to(dtype)
        .permute(0, 3, 1, 2)
    )
    assert torch.equal(kernels.max_pool(x), torch.nn.functional.max_pool2d(x, 3, 2, 1))


@given(st.integers(1, 7), st.integers(1, 4))
def test_winograd_equals_the_convolution(rows, columns):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 4, rows, columns), torch.randn(4, 4, 3, 3), torch.randn(4)
    expected = torch.nn.functional.conv2d(x, weight, bias, padding=1).relu()
    layer = Winograd([kernels.Convolution(row, bias, (1, 1), (0, 1)) for row in Winograd.weights(weight)])
    torch.testing.assert_close(layer(x), expected, atol=1e-4, rtol=0)
