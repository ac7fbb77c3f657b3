"""Adam over one flat vector of weights: one kernel a step, one exchange between workers, one tensor to checkpoint."""

import torch
from torch import Tensor, nn

from dsca_ray.config.train import TrainSettings


class FlatAdam:
    """Turns the model's parameters into views of `weights`. Steps equal `torch.optim.Adam`'s.

    torch.optim itself imports the compiler, which would cost every fold's process seconds.
    """

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self._settings = settings
        # Matrices first: biases and norms are not decayed.
        self._parameters = sorted((one for one in model.parameters() if one.requires_grad), key=lambda p: p.ndim < 2)
        sizes = [-(-parameter.numel() // 64) * 64 for parameter in self._parameters]  # GPU kernels want alignment
        self._decayed = sum(size for size, one in zip(sizes, self._parameters, strict=True) if one.ndim >= 2)
        self.weights, self.gradient, mean, square = (self._parameters[0].new_zeros(sum(sizes)) for _ in range(4))
        self.state = {"weights": self.weights, "mean": mean, "square": square, "steps": self.weights.new_zeros(())}
        self._gradients = []
        for one, weights, gradient in zip(
            self._parameters, self.weights.split(sizes), self.gradient.split(sizes), strict=True
        ):
            one.data = weights[: one.numel()].view(one.shape).copy_(one.data)
            self._gradients.append(gradient[: one.numel()].view(one.shape))

    def accumulate(self, loss: Tensor) -> None:
        """Add the gradient of `loss` to `gradient`."""
        torch._foreach_add_(self._gradients, torch.autograd.grad(loss, self._parameters, materialize_grads=True))

    def step(self, rate: float) -> None:
        if self._settings.l1:
            self.gradient.add_(self.weights.sign(), alpha=self._settings.l1)
        if self._settings.weight_decay:
            self.gradient[: self._decayed].add_(self.weights[: self._decayed], alpha=self._settings.weight_decay)
        self.state["steps"] += 1
        torch._fused_adam_(
            [self.weights],
            [self.gradient],
            [self.state["mean"]],
            [self.state["square"]],
            [],
            [self.state["steps"]],
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        self.gradient.zero_()
