"""TransMIL (Shao et al., 2021): Nyström attention, with convolutions over the tokens folded into a square."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dsca_ray.models.baselines import instances
from dsca_ray.models.baselines.parts import Head, full_precision
from dsca_ray.models.dropout import Dropout
from dsca_ray.models.interface import Bag, SurvivalModel, TokenShape
from dsca_ray.models.layers import at_least_float32

_WIDTH, _HEADS, _LANDMARKS, _TAPS = 512, 8, 256, 33


def _by_head(rows: Tensor) -> Tensor:
    """[n, 512] to [1, heads, n, 64]."""
    return rows.unflatten(1, (_HEADS, -1)).transpose(0, 1)[None]


def _pseudo_inverse_times(matrix: Tensor, values: Tensor) -> Tensor:
    """Z @ values, after six rounds of Z ← ¼ Z (13 − AZ (15 − AZ (7 − AZ))), for each head's matrix A."""
    inverse = matrix.mT / (matrix.sum(-1).amax() * matrix.sum(-2).amax())
    for _ in range(5):
        product = matrix @ inverse
        cubic = torch.baddbmm(product, product, product, beta=7, alpha=-1)
        cubic = torch.baddbmm(product, product, cubic, beta=15, alpha=-1)
        inverse = torch.baddbmm(inverse, inverse, cubic, beta=13 / 4, alpha=-1 / 4)
    # The last round is applied to the values, which have a quarter of the columns.
    product, result = matrix @ inverse, values
    for coefficient in (7, 15, 13):
        result = torch.baddbmm(values, product, result, beta=coefficient, alpha=-1)
    return 0.25 * inverse @ result


class NystromAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.query, self.key, self.value = (nn.Linear(_WIDTH, _WIDTH, bias=False) for _ in range(3))
        self.local = nn.Conv1d(_HEADS, _HEADS, _TAPS, groups=_HEADS, bias=False)
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.dropout = Dropout(0.1)

    def forward(self, tokens: Tensor, rows: int) -> Tensor:
        """The first `rows` tokens after the residual step; the others serve only as keys and values."""
        padding = -len(tokens) % _LANDMARKS
        normed = self.norm(tokens)
        query = self.query(normed[:rows])
        key, value = (functional.pad(layer(normed), (0, 0, padding, 0)) for layer in (self.key, self.value))
        # The mean of a run's queries is the query of its mean.
        means = functional.pad(normed, (0, 0, padding, 0)).unflatten(0, (_LANDMARKS, -1)).mean(1)
        query_marks, key_marks = _by_head(self.query(means)), _by_head(self.key(means))

        summaries = functional.scaled_dot_product_attention(query_marks, _by_head(key), _by_head(value))
        with full_precision(tokens):  # the iteration amplifies rounding
            scores = at_least_float32(query_marks[0]) @ at_least_float32(key_marks[0]).mT / 8
            mixed = _pseudo_inverse_times(scores.softmax(-1), at_least_float32(summaries[0]))
        attended = functional.scaled_dot_product_attention(_by_head(query), key_marks, mixed[None].to(query.dtype))

        nearby = value[None, None, padding : padding + rows + _TAPS // 2].permute(0, 3, 1, 2)
        taps = self.local.weight.repeat_interleave(_WIDTH // _HEADS, 0)[:, None]
        local = functional.conv2d(nearby, taps, padding=(0, _TAPS // 2), groups=_WIDTH)[0, :, 0, :rows].T
        return tokens[:rows] + self.dropout(self.out(attended[0].transpose(0, 1).flatten(1) + local))


class SquareConvolution(nn.Module):
    """Depthwise convolutions of three sizes, added up into one kernel."""

    def __init__(self) -> None:
        super().__init__()
        self.large, self.medium, self.small = (nn.Conv2d(_WIDTH, _WIDTH, size, groups=_WIDTH) for size in (7, 5, 3))

    def forward(self, tokens: Tensor) -> Tensor:
        kernel = self.large.weight + functional.pad(
            self.medium.weight + functional.pad(self.small.weight, [1] * 4), [1] * 4
        )
        bias = sum(layer.bias for layer in (self.large, self.medium, self.small))
        image = tokens.unflatten(0, (1, math.isqrt(len(tokens)), -1)).permute(0, 3, 1, 2)
        return tokens + functional.conv2d(image, kernel, bias, padding=3, groups=_WIDTH).permute(0, 2, 3, 1).flatten(
            0, 2
        )


class TransMIL(SurvivalModel):
    def __init__(self, shape: TokenShape, bins: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(shape.width, _WIDTH)
        self.class_token = nn.Parameter(torch.randn(1, _WIDTH))
        self.first, self.position, self.second = NystromAttention(), SquareConvolution(), NystromAttention()
        self.head = Head(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, bins))

    def forward(self, bag: Bag) -> Tensor:
        embedded = self.embedding(instances.tokens(bag)).relu_()
        copies = (math.isqrt(len(embedded) - 1) + 1) ** 2 - len(embedded)
        tokens = torch.cat([self.class_token.to(embedded.dtype), embedded, embedded[:copies]])
        tokens = self.first(tokens, len(tokens))
        tokens = torch.cat([tokens[:1], self.position(tokens[1:])])
        return self.head(self.second(tokens, 1)[0])
