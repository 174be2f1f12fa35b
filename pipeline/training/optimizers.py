"""Adam, Muon, the learning-rate schedule, and the EMA of a network's weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from pipeline.training.cuda_graphs import Graphed

_MOMENTUM = 0.95
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5  # Of the Newton-Schulz iteration.
_ADAM_UPDATE_RMS = 0.2  # Muon's steps are scaled to match Adam's (Liu and others, 2025).
_MIN_CHANNELS = 16  # A narrower layer is an input, an output, depthwise or a bottleneck.


def adam(
    parameters: Iterable[nn.Parameter], lr: float, betas: tuple[float, float] = (0.9, 0.999)
) -> torch.optim.Optimizer:
    return torch.optim.Adam([p for p in parameters if p.requires_grad], lr, betas, fused=True)


class Muon(torch.optim.Adam):
    """Each hidden convolution moves by its orthogonalised momentum (Jordan and others, 2024).

    All other weights go to Adam, at the same rate. PyTorch's own Muon takes only matrices.
    """

    def __init__(
        self, parameters: Iterable[nn.Parameter], lr: float, betas: tuple[float, float]
    ) -> None:
        by_shape = defaultdict(list)
        for weight in (weight for weight in parameters if weight.requires_grad):
            # A last layer that starts at zero would leap to full strength in every direction.
            hidden = weight.dim() == 4 and min(weight.shape[:2]) >= _MIN_CHANNELS and weight.any()
            by_shape[tuple(weight.shape) if hidden else ()].append(weight)
        groups = [{"params": weights, "shape": shape} for shape, weights in by_shape.items()]
        super().__init__(groups, lr, betas, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            shape, weights = group["shape"], [w for w in group["params"] if w.grad is not None]
            if not (shape and weights):
                continue
            directions = _orthogonalise(self._nesterov_directions(weights)).contiguous()
            size = group["lr"] * _ADAM_UPDATE_RMS * max(directions.shape[1:]) ** 0.5
            steps = directions.unflatten(2, (*shape[2:], shape[1])).permute(0, 1, 4, 2, 3)
            torch._foreach_sub_(weights, steps.unbind(), alpha=size)
            for weight in weights:
                weight.grad = None  # So that Adam passes it by.
        return super().step(closure)

    def _nesterov_directions(self, weights: list[Any]) -> Tensor:
        """Updates the momenta, and returns the directions with a channels-last row per output."""
        for weight in weights:
            if not self.state[weight]:  # Adam expects a step in every state that it loads.
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        directions = torch._foreach_lerp(gradients, momenta, _MOMENTUM)
        return torch.stack([one.permute(0, 2, 3, 1).flatten(1) for one in directions])


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {"adam": adam, "muon": Muon}


def newton_schulz(matrices: Tensor) -> Tensor:
    """Orthogonalises matrices (batch, rows, columns): their singular values come near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return newton_schulz(matrices.mT).mT
    x, (a, b, c) = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20), _COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


_orthogonalise = Graphed(newton_schulz)


def set_lr(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = lr


def warmup_cosine(step: int, steps: int) -> float:
    """A factor that rises over the first 3% of the steps, then falls to zero."""
    return min(1, (step + 1) / (0.03 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


@torch.no_grad()
def update_ema(ema: nn.Module, network: nn.Module, decay: float, step: int) -> None:
    """Moves the EMA towards the network's trained weights. The decay is lower in early steps."""
    decay = min(decay, (1 + step) / (10 + step))
    pairs = zip(ema.parameters(), network.parameters(), strict=True)
    averaged, current = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
    get_ema_multi_avg_fn(decay)(averaged, current, step)
