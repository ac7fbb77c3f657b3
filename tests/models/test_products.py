import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dsca_ray.models.products import fast_float32

sides = st.integers(1, 300)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 3), sides, sides, sides)
def test_products_keep_all_of_float32s_precision(batch, rows, inner, columns):
    generator, before = torch.Generator().manual_seed(0), torch.backends.mkldnn.matmul.fp32_precision
    left, right = (torch.randn(batch, *shape, generator=generator) for shape in ((rows, inner), (inner, columns)))
    with fast_float32():
        products = left @ right, torch.nn.functional.linear(left[0], right[0].T, torch.zeros(columns))
    exact = left.double() @ right.double()
    for product, expected in zip(products, (exact, exact[0]), strict=True):  # bfloat16 would be off by 1e-2
        torch.testing.assert_close(product.double(), expected, atol=1e-4, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
