"""Models to train under `torch.compile`: a module that gives a loss, and its inputs by size."""

import exports
import torch
from torch import nn


class Loss(nn.Module):
    def __init__(self, model, loss):
        super().__init__()
        self.model, self.loss = model.train(), loss

    def forward(self, *xs):
        return self.loss(self.model, *xs)


def resnet18():
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    model = ResNetForImageClassification(ResNetConfig(**sizes, num_labels=1000))
    return Loss(model, lambda net, x, labels: nn.functional.cross_entropy(net(x).logits, labels))


def pictures(rng, batch, side):
    return [rng.standard_normal((batch, 3, side, side), "float32"), rng.integers(0, 1000, batch)]


def minilm():
    """Without dropout, whose numbers differ between engines."""
    model = exports.pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    return Loss(model, lambda net, ids, target: (net(ids).pooler_output - target).square().mean())


def sentences(rng, batch, length):
    return [
        rng.integers(1000, 20000, (batch, length)),
        rng.standard_normal((batch, 384), "float32"),
    ]


def step(run, module, arrays):
    """The loss, and the gradient of each parameter."""
    loss = run(*map(torch.from_numpy, arrays))
    return [loss.detach(), *torch.autograd.grad(loss, list(module.parameters()))]
