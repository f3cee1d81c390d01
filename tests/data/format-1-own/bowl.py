from pathlib import Path

import torch


def data(dim):
    text = Path(__file__).with_name("weights.csv").read_text()
    return {"weights": torch.tensor([float(part) for part in text.split(",")])}


def loss(z, weights):
    return (weights * z * z).sum()
