"""Blind deconvolution ahead of a restorer: estimate the lens's blur, and undo it in linear light.

A small network can't learn to invert a wide blur, since a blur of another width needs quite another
filter. Least squares does that part, and leaves the network its ringing and noise to remove.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The estimator works on the crop at this size, whatever the crop's own. Lengths are its pixels.
ESTIMATOR_SIZE = 128
VIEW = 80  # The side of the middle part that it reads: the pupil's edge and its glints.
PSF_REACH = 14
_PSF_SIDE = 2 * PSF_REACH + 1
_SMOOTHNESS = (0.0015, 0.012)  # Weights of the gradient penalty, at a working size of 64 px.
_ITERATIONS = 10
_BLACK = 0.002  # In linear light. Below it, the tone curve would magnify ringing without bound.

ESTIMATES = len(_SMOOTHNESS)


@dataclass(frozen=True)
class Optics:
    """What is estimated of each image's camera."""

    psf_logits: Tensor  # (batch, side * side), on the estimator's grid.
    gamma: Tensor  # (batch,): of the tone curve, and 1 if there is none.

    @property
    def psf(self) -> Tensor:
        return self.psf_logits.softmax(dim=1).unflatten(1, (_PSF_SIDE, _PSF_SIDE))


class OpticsEstimator(nn.Module):
    """Views (batch, 1, VIEW, VIEW) in -1..1 to their point-spread functions and tone curves."""

    def __init__(self) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(0.1, True))

        self.body = nn.Sequential(
            nn.PixelUnshuffle(2),
            *(layer(8, 24), layer(24, 32, 2), layer(32, 32)),
            *(layer(32, 64, 2), layer(64, 64), layer(64, 96, 2)),
        )
        self.attention = nn.Conv2d(96, 1, 1)
        # Convolutions, and not linear layers, so that Muon trains them.
        self.head = nn.Sequential(
            nn.Conv2d(96, 192, 1), nn.LeakyReLU(0.1), nn.Conv2d(192, _PSF_SIDE**2 + 1, 1)
        )
        for module in self.body.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, a=0.1)

    def forward(self, views: Tensor) -> Optics:
        brightness = (views + 1) / (views.mean((2, 3), keepdim=True) + 1.02)
        level = (brightness + 0.08).log()
        detail = level - F.avg_pool2d(level, 5, 1, 2, count_include_pad=False)
        x = self.body(torch.cat([level, (12 * detail).tanh()], dim=1))
        weights = self.attention(x).flatten(2).softmax(dim=2)
        pooled = (x.flatten(2) * weights).sum(dim=2)[..., None, None]
        outputs = self.head(pooled).flatten(1).float()
        return Optics(outputs[:, 1:], 1.7 + 0.8 * outputs[:, 0].tanh())


def optics_loss(estimate: Optics, psf: Tensor, gamma: Tensor) -> Tensor:
    """The divergence of the estimated PSF from the true one, plus the tone curve's error."""
    divergence = F.kl_div(estimate.psf_logits.log_softmax(1), psf.flatten(1), reduction="batchmean")
    return divergence + 0.3 * F.smooth_l1_loss(estimate.gamma, gamma, beta=0.2)


class Deconvolution(nn.Module):
    """Grey crops (batch, channels, n, n) in -1..1 to changes (batch, ESTIMATES, size, size).

    The first change is the sharpest, and the last rings least. Rows and columns that are wholly
    black lie outside the camera's frame, and count as unknown, as does all beyond the crop.
    """

    cosines: Tensor
    sines: Tensor
    psf_angles: Tensor
    penalty: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.estimator = size, OpticsEstimator()
        step = size / ESTIMATOR_SIZE
        self.margin = math.ceil(PSF_REACH * step)
        side = size + 2 * self.margin + 1  # Odd, so that every frequency has its negative.
        angles = 2 * math.pi * torch.fft.fftfreq(side, dtype=torch.float64)
        phases, curvature = angles[:, None] * torch.arange(side), 2 - 2 * angles.cos()
        weights = torch.tensor(_SMOOTHNESS)[:, None, None] * (size / 64) ** 2
        constants = {
            "cosines": phases.cos() / side**0.5,
            "sines": phases.sin() / side**0.5,
            "psf_angles": angles[:, None] * step * torch.arange(-PSF_REACH, PSF_REACH + 1),
            "spread": (
                -(torch.arange(side)[:, None] - torch.arange(side)).abs() / (2 * step)
            ).exp(),
            "penalty": weights * (curvature[:, None] + curvature),
        }
        for name, values in constants.items():
            self.register_buffer(name, values.float(), persistent=False)

    @torch.no_grad()
    def forward(self, crops: Tensor, optics: Optics | None = None) -> Tensor:
        """`optics` are estimated from the crops, unless they are given."""
        crops = crops[:, :1]
        if optics is None:
            border = (ESTIMATOR_SIZE - VIEW) // 2
            view = resample(crops, ESTIMATOR_SIZE)[..., border:-border, border:-border]
            optics = self.estimator(view)
        with torch.autocast(crops.device.type, enabled=False):
            grey, gamma = (crops + 1) / 2, optics.gamma[:, None, None, None]
            rows, columns = ((grey.amax(dim=axis, keepdim=True) > 0).float() for axis in (3, 2))
            known = (resample(rows * columns, self.size) > 0.999).float()
            light = resample(grey**gamma, self.size)
            sharp = self._solve(light, known, optics.psf[:, None])
            before, after = ((x.clamp(min=0) + _BLACK) ** (1 / gamma) for x in (light, sharp))
            return 2 * (after - before) * known

    def _solve(self, blurred: Tensor, known: Tensor, psf: Tensor) -> Tensor:
        """Minimises |known (psf * x - blurred)|² + penalty, by preconditioned conjugate gradients.

        It works on Hartley spectra, which are real: ONNX has no quick Fourier transform.
        """
        cos, sin = self.psf_angles.cos(), self.psf_angles.sin()
        even = cos @ psf @ cos.T - sin @ psf @ sin.T
        odd = sin @ psf @ cos.T + cos @ psf @ sin.T
        padding = (self.margin, self.margin + 1) * 2
        known, blurred = F.pad(known, padding), F.pad(blurred * known, padding)
        # The search starts from the blurred image, continued smoothly over what is unknown.
        total, weight = (self.spread @ x @ self.spread for x in (blurred, known))
        solution = self._hartley(blurred + (1 - known) * total / (weight + 1e-12))

        def blur(spectrum: Tensor, sign: int = 1) -> Tensor:
            """With a sign of -1, by the mirror image of the PSF."""
            return even * spectrum + sign * odd * spectrum.flip((2, 3)).roll((1, 1), (2, 3))

        def dot(first: Tensor, second: Tensor) -> Tensor:
            return (first * second).sum((2, 3), keepdim=True) + 1e-20

        wiener = 1 / (even**2 + odd**2 + self.penalty)
        error = self._hartley(blurred - known * self._hartley(blur(solution)))
        residual = blur(error, -1) - self.penalty * solution
        direction = wiener * residual
        energy = dot(residual, direction)
        for _ in range(_ITERATIONS):
            seen = self._hartley(known * self._hartley(blur(direction)))
            product = blur(seen, -1) + self.penalty * direction
            length = energy / dot(direction, product)
            solution, residual = solution + length * direction, residual - length * product
            last, energy = energy, dot(residual, wiener * residual)
            direction = wiener * residual + energy / last * direction
        inside = slice(self.margin, -self.margin - 1)
        return self._hartley(solution)[..., inside, inside]

    def _hartley(self, x: Tensor) -> Tensor:
        """The two-dimensional transform, which is its own inverse."""
        cos, sin = self.cosines, self.sines
        return (cos + sin) @ (x @ cos) + (cos - sin) @ (x @ sin)


def resample(images: Tensor, size: int) -> Tensor:
    """To a whole multiple or fraction of their size: by area downwards, and bicubic upwards."""
    if (present := images.shape[-1]) >= size:
        return images if present == size else F.avg_pool2d(images, present // size)
    with torch.autocast(images.device.type, enabled=False):
        # As two matrix products, whose gradient is quick and, on a GPU, repeatable.
        unit = torch.eye(present, device=images.device)[None, None]
        matrix = F.interpolate(unit, (size, present), mode="bicubic")[0, 0]
        return matrix @ images @ matrix.T
