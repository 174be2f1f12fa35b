"""Gformer's training objective (Eq. 10 of the paper), for `iris_train` and `iris_adapt`."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch.nn.functional as F
from torch import nn

from models.iris import losses
from models.iris.deconvolution import optics_loss
from models.iris.stylegan2 import Discriminator
from pipeline.core import paths
from pipeline.core.params import TrainingParams
from pipeline.data.shards import Shards
from pipeline.iris.networks import Network
from pipeline.iris.params import IrisTrainParams
from pipeline.iris.training.validation import RecognitionProbes
from pipeline.training.backbones import load_backbone
from pipeline.training.device import Device
from pipeline.training.optimizers import OPTIMIZERS, adam, set_lr, update_ema, warmup_cosine
from pipeline.training.task import Batch, Losses, Phase, Task, Validation

R1_EVERY = 16
_OPTICS_WEIGHT = 0.02  # No other loss reaches the estimator, so this matters only to clipping.


class GformerTask(Task):
    """`params` gives the objective, and `schedule` the number of steps and the learning rate."""

    def __init__(
        self,
        network: Network,
        params: IrisTrainParams,
        schedule: TrainingParams,
        window_radii: float,
        backbone: Callable[[str], nn.Module] = load_backbone,
    ) -> None:
        super().__init__()
        self.network, self.params, self.schedule = network, params, schedule
        self.ema = copy.deepcopy(network).requires_grad_(False)
        betas = params.momentum, 0.99
        self.optimizers = [OPTIMIZERS[params.optimizer](network.parameters(), schedule.lr, betas)]
        if params.perceptual or params.style:
            vgg = backbone(params.vgg).features
            assert isinstance(vgg, nn.Sequential)
            self.perceptual = losses.PerceptualLoss(vgg)
        if params.adversarial:
            self.discriminator = Discriminator(network.config.prior)
            self.optimizers.append(adam(self.discriminator.parameters(), schedule.lr, (0.0, 0.99)))
        # Validation images are logged, so they come from the base data and never from captures.
        self.validation = RecognitionProbes(Shards(paths.IRIS_CROPS, "val"), network, window_radii)

    def phases(self, step: int) -> Iterator[Phase]:
        if self.params.schedule == "cosine":
            for optimizer in self.optimizers:
                set_lr(optimizer, self.schedule.lr * warmup_cosine(step, self.schedule.steps))
        with_pyramid = self.params.pyramid > 0 and step < self.params.pyramid_steps
        yield Phase(
            self.optimizers[0], partial(self._restoration_loss, with_pyramid), self.params.clip
        )
        if self.params.adversarial:
            with_r1 = step % R1_EVERY == 0
            loss = partial(self._discriminator_loss, with_r1)
            yield Phase(self.optimizers[1], loss, compilable=not with_r1)
        update_ema(self.ema, self.network, self.params.average_decay, step)

    def _restoration_loss(self, with_pyramid: bool, batch: Batch) -> Losses:
        params, clean = self.params, batch["clean"]
        restored = self.network.restore(batch["degraded"], with_pyramid)
        batch["restored"] = restored.image.detach()
        terms = {"l1": params.l1 * F.l1_loss(restored.image, clean)}
        if params.sheet:
            on_iris = losses.normalized_iris_loss(
                restored.image, clean, batch["sheet"], batch["visible"]
            )
            terms["sheet"] = params.sheet * on_iris
        if self.network.deconvolution:
            views, psfs, gammas = (batch[key].flatten(0, 1) for key in ("views", "psfs", "gammas"))
            optics = self.network.deconvolution.estimator(views)
            terms["optics"] = _OPTICS_WEIGHT * optics_loss(optics, psfs, gammas)
        if restored.pyramid:
            terms["pyramid"] = params.pyramid * losses.pyramid_loss(restored.pyramid, clean)
        if params.perceptual or params.style:
            perceptual, style = self.perceptual(restored.image, clean)
            terms |= {"perceptual": params.perceptual * perceptual, "style": params.style * style}
        if params.adversarial:
            logits = self.discriminator(restored.image)
            terms["adversarial"] = params.adversarial * losses.generator_loss(logits)
        return terms

    def _discriminator_loss(self, with_r1: bool, batch: Batch) -> Losses:
        real, fake = self.discriminator(batch["clean"]), self.discriminator(batch["restored"])
        terms = {"discriminator": losses.discriminator_loss(real, fake)}
        if with_r1 and self.params.r1:
            penalty = losses.r1_penalty(self.discriminator, batch["clean"])
            terms["r1"] = penalty * self.params.r1 * R1_EVERY
        return terms

    def validate(self, device: Device) -> Validation:
        return self.validation.score(self.ema, device)
