"""A model from torch's stock layers that the engine was not tuned to: a transformer's encoder."""

import torch
from torch import Tensor, nn

BATCH_SIZE = 16


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(100, 48)
        layer = nn.TransformerEncoderLayer(48, 4, 96, dropout=0.0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(48, 10)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.embed(tokens)).mean(1))


def model() -> nn.Module:
    return Encoder()


def datasets() -> tuple[Tensor, Tensor]:
    rows = torch.randint(100, (4352, 20), generator=torch.Generator().manual_seed(0))
    return rows[:4096], rows[4096:]


def loss(model: nn.Module, batch: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(batch), batch.amax(1) % 10)
