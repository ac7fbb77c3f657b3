import numpy as np
import pytest
import torch
from PIL import Image

FLAT_COLOURS = [(255, 255, 255), (243, 243, 243), (0, 0, 0), (20, 120, 60)]  # padding, glass, a border and pen


@pytest.fixture(scope="session")
def tissue(data):
    """Real patches: one from each H&E field, and one at a slide's edge with its padding."""
    fields = [Image.open(path).convert("RGB") for path in sorted(data.glob("tissue/*"))]
    patches = np.stack([field.crop((200, 200, 456, 456)) for field in [*fields, fields[0]]])
    patches[-1, :, 40:] = 255
    return patches


@pytest.fixture(scope="session")
def blanks():
    return np.broadcast_to(np.array(FLAT_COLOURS, np.uint8)[:, None, None], (len(FLAT_COLOURS), 256, 256, 3))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch.device(request.param)
