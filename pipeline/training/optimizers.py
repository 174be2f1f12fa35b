"""Adam, Muon, the learning-rate schedule, and the EMA of a network's weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

_MOMENTUM = 0.95
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_TYPICAL_STEP = 0.2  # Of Adam's, as a share of its rate (Liu and others, 2025).
_NARROWEST = 16  # Fewer channels are an image's, a depthwise filter's or a bottleneck's.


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
            hidden = weight.dim() == 4 and min(weight.shape[:2]) >= _NARROWEST and weight.any()
            by_shape[tuple(weight.shape) if hidden else ()].append(weight)
        groups = [{"params": weights, "shape": shape} for shape, weights in by_shape.items()]
        super().__init__(groups, lr, betas, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            shape, weights = group["shape"], [w for w in group["params"] if w.grad is not None]
            if not (shape and weights):
                continue
            directions = newton_schulz(torch.stack([self._direction(w) for w in weights]))
            size = group["lr"] * _TYPICAL_STEP * max(directions.shape[1:]) ** 0.5
            steps = directions.unflatten(2, (*shape[2:], shape[1])).permute(0, 1, 4, 2, 3)
            for weight, step in zip(weights, steps, strict=True):
                weight.sub_(step, alpha=size)
                weight.grad = None  # So that Adam passes it by.
        return super().step(closure)

    def _direction(self, weight: Tensor) -> Tensor:
        """Nesterov's, with a row for each output, in the order of channels-last memory."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:  # Adam expects a step in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum: Tensor = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return weight.grad.lerp(momentum, _MOMENTUM).permute(0, 2, 3, 1).flatten(1)


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {"adam": adam, "muon": Muon}


def newton_schulz(matrices: Tensor) -> Tensor:
    """(batch, rows, columns), with the singular values brought near 1 by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return newton_schulz(matrices.mT).mT
    x, (a, b, c) = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20), _QUINTIC
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def set_lr(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = lr


def warmup_cosine(step: int, steps: int) -> float:
    """A factor that rises over the first 3% of the steps, then falls to zero."""
    return min(1, (step + 1) / (0.03 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


@torch.no_grad()
def update_ema(average: nn.Module, network: nn.Module, decay: float, step: int) -> None:
    """An exponential average of the weights, with a short memory while training is young."""
    decay = min(decay, (1 + step) / (10 + step))
    pairs = zip(average.parameters(), network.parameters(), strict=True)
    kept, current = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
    get_ema_multi_avg_fn(decay)(kept, current, step)
