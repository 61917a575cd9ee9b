"""Paddle models to train: a layer, and its inputs and labels by size."""

import numpy as np
import paddle
from paddle import nn


class Convolutional(nn.Layer):
    def __init__(self, width=8):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2D(3, width, 3, padding=1), nn.BatchNorm2D(width), nn.ReLU(), nn.MaxPool2D(2)
        )
        self.block = nn.Sequential(nn.Conv2D(width, width, 3, padding=1), nn.BatchNorm2D(width))
        self.pool, self.head = nn.AdaptiveAvgPool2D(1), nn.Linear(width, 10)

    def forward(self, image):
        x = self.stem(image)
        return self.head(self.pool(nn.functional.relu(x + self.block(x))).flatten(1))

    @staticmethod
    def batch(rng, rows, side):
        return rng.standard_normal((rows, 3, side, side + 2), np.float32), rng.integers(0, 10, rows)


class Transformer(nn.Layer):
    def __init__(self, width=16, depth=1):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, width), nn.Embedding(256, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, activation="gelu")
        self.encoder, self.head = nn.TransformerEncoder(layer, depth), nn.Linear(width, 10)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(paddle.arange(ids.shape[1]))
        return self.head(self.encoder(x).mean(1))

    @staticmethod
    def batch(rng, rows, length):
        return rng.integers(0, 50, (rows, length)), rng.integers(0, 10, rows)


def step(model, optimizer, inputs, labels):
    """One step of training. Gives the loss before it."""
    loss = nn.functional.cross_entropy(model(paddle.to_tensor(inputs)), paddle.to_tensor(labels))
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss.item()
