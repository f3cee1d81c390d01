"""A two-layer transformer that predicts the next word of the King James Bible."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

BATCH_SIZE = 16
CONTEXT = 16
VOCABULARY = 512


class Attention(nn.Module):
    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # A head's q, k and v lie side by side, which is how Adam-mini cuts this matrix.
        heads = self.qkv(x).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
        q, k, v = heads.chunk(3, dim=-1)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, bias=False)
        self.attn = Attention(width, num_heads)
        self.norm2 = nn.LayerNorm(width, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width, bias=False),
            nn.GELU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, width: int, depth: int, num_heads: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.pos_embed = nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*[Block(width, num_heads) for _ in range(depth)])
        self.norm = nn.LayerNorm(width, bias=False)
        self.lm_head = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens) + self.pos_embed.weight
        return self.lm_head(self.norm(self.blocks(x)))


def model() -> nn.Module:
    return Transformer(width=32, depth=2, num_heads=2)


def datasets() -> tuple[Tensor, Tensor]:
    # A word is stored as its rank by frequency, so all rare words become the last token.
    tokens = np.load(Path(__file__).parent / "data" / "words.npy").clip(max=VOCABULARY - 1)
    rows = torch.from_numpy(tokens).long().unfold(0, CONTEXT + 1, CONTEXT + 1).numpy()
    # The text repeats itself, and no row may be in both sets.
    passages = torch.from_numpy(np.unique(rows, axis=0))
    held_out = torch.arange(len(passages)) % 200 == 0
    return passages[~held_out], passages[held_out]


def loss(model: nn.Module, batch: Tensor) -> Tensor:
    logits = model(batch[:, :-1])
    return F.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
