"""EDSR (Lim and others, 2017), without its upsampler. spandrel has none."""

from torch import Tensor, nn


class _Skipped(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def edsr(inputs: int, outputs: int, width: int, blocks: int) -> nn.Module:
    def conv(before: int = width, after: int = width) -> nn.Module:
        return nn.Conv2d(before, after, 3, padding=1)

    body = (_Skipped(conv(), nn.ReLU(True), conv()) for _ in range(blocks))
    return nn.Sequential(conv(before=inputs), _Skipped(*body, conv()), conv(after=outputs))
