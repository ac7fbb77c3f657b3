"""DSCA written with stock torch.nn layers, one bag at a time: what the fast network is checked and timed against."""

import torch
from torch import Tensor, nn

from dsca_ray.models.interface import Bag


class StockDSCA(nn.Module):
    def __init__(self, token_width: int = 1024, width: int = 384, bins: int = 4) -> None:
        super().__init__()
        self.low_conv, self.low_norm = nn.Conv1d(token_width, width, 5, padding=2), nn.LayerNorm(width)
        self.high_embed, self.high_norm = nn.Linear(token_width, width), nn.LayerNorm(width)
        self.guide = nn.Linear(token_width, width)
        self.cross = nn.MultiheadAttention(width, 4, batch_first=True)
        self.high_encoder = nn.TransformerEncoderLayer(width, 8, width, 0.6, batch_first=True)
        self.low_encoder = nn.TransformerEncoderLayer(width, 8, width, 0.6, batch_first=True)
        self.gate_tanh, self.gate_sigmoid = nn.Linear(2 * width, 2 * width), nn.Linear(2 * width, 2 * width)
        self.gate_score, self.gate_dropout = nn.Linear(2 * width, 1), nn.Dropout(0.25)
        self.head = nn.Linear(2 * width, bins)
        self.frequencies: Tensor
        steps = torch.arange(width // 4) / (width // 4 - 1)
        self.register_buffer("frequencies", 10000.0**-steps, persistent=False)

    def forward(self, bag: Bag) -> Tensor:
        assert bag.grid is not None
        u, v = (axis[:, None] * self.frequencies for axis in bag.grid.T)
        code = torch.cat([u.sin(), u.cos(), v.sin(), v.cos()], 1)
        low = self.low_norm(self.low_conv(bag.low.T[None])[0].T)
        patches = self.high_norm(self.high_embed(bag.high)).relu()
        high = self.cross(self.guide(bag.low)[:, None], patches, patches, need_weights=False)[0][:, 0]
        fused = torch.cat([self.high_encoder((high + code)[None])[0], self.low_encoder((low + code)[None])[0]], 1)
        gated = self.gate_dropout(self.gate_tanh(fused).tanh()) * self.gate_dropout(self.gate_sigmoid(fused).sigmoid())
        return self.head(self.gate_score(gated)[:, 0].softmax(0) @ fused)
