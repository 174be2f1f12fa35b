"""StyleGAN2's objective, with adaptive augmentation and lazy regularisation."""

import copy
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from biorestore.images.pixels import tile
from models.iris import losses
from models.iris.augment import AdaptiveAugment
from models.iris.stylegan2 import Discriminator, Generator, StyleGAN2Config
from pipeline.data.shards import Shards
from pipeline.iris.params import IrisPriorParams
from pipeline.metrics.kid import KernelInceptionDistance
from pipeline.training.batches import Examples
from pipeline.training.device import Device
from pipeline.training.optimizers import adam, update_ema
from pipeline.training.task import Batch, Losses, Phase, Task, Validation
from pipeline.training.tensors import grey_to_tensor, to_images

R1_EVERY, PATH_LENGTH_EVERY = 16, 4
GRID_SIDE = 4


def prior_config(params: IrisPriorParams, image_size: int) -> StyleGAN2Config:
    patch = image_size // (2 << len(params.widths))
    return StyleGAN2Config(
        params.widths, params.latent_size, params.mapping_layers, params.channels, patch
    )


def real_examples(crops: Shards, channels: int) -> Examples:
    return Examples(len(crops), partial(_load_real, crops.cached(), channels))


class StyleGAN2Task(Task):
    def __init__(
        self, config: StyleGAN2Config, params: IrisPriorParams, examples: Examples
    ) -> None:
        super().__init__()
        self.params, self.examples = params, examples
        self.generator, self.discriminator = Generator(config), Discriminator(config)
        self.ema = copy.deepcopy(self.generator).requires_grad_(False)
        self.augment = AdaptiveAugment(params.augment_kimg * 1000)
        self.path_length = losses.PathLengthPenalty()
        self.kid = KernelInceptionDistance() if params.kid_images else None
        # A lazy regulariser adds optimizer steps, so the learning rate and beta2 are scaled for it.
        self.optimizers = [
            adam(network.parameters(), params.lr * ratio, (0.0, 0.99**ratio))
            for network, ratio in (
                (self.generator, PATH_LENGTH_EVERY / (PATH_LENGTH_EVERY + 1)),
                (self.discriminator, R1_EVERY / (R1_EVERY + 1)),
            )
        ]

    def set_world_size(self, processes: int) -> None:
        self.augment.ramp_images = self.params.augment_kimg * 1000 / processes

    def statistics(self) -> list[Tensor]:
        return [self.augment.probability, self.path_length.mean_length]

    def phases(self, step: int) -> Iterator[Phase]:
        for_generator, for_discriminator = self.optimizers
        yield Phase(for_generator, self._generator_loss)
        if self.params.path_length and step % PATH_LENGTH_EVERY == 0:
            yield Phase(for_generator, self._path_length_penalty, compilable=False)
        yield Phase(for_discriminator, self._discriminator_loss)
        if self.params.r1 and step % R1_EVERY == 0:
            yield Phase(for_discriminator, self._r1_penalty, compilable=False)
        decay = 0.5 ** (self.params.batch_size / (self.params.average_kimg * 1000))
        update_ema(self.ema, self.generator, decay, step)

    def _latents(self, count: int) -> Tensor:
        """Samples latents with style mixing: some switch to a second latent at a random layer."""
        config, device = self.generator.config, self.generator.constant.device
        noise = torch.randn(2 * count, config.latent_size, device=device)
        first, second = self.generator.map(noise).chunk(2)
        mixed = torch.rand(count, 1, 1, device=device) < self.params.mixing
        crossover = torch.randint(1, config.latent_count, (count, 1, 1), device=device)
        layers = torch.arange(config.latent_count, device=device)[:, None]
        return torch.where(mixed & (layers >= crossover), second, first)

    def _generator_loss(self, batch: Batch) -> Losses:
        fake = self.augment(self.generator(self._latents(len(batch["real"]))))
        batch["fake"] = fake.detach()
        return {"generator": losses.generator_loss(self.discriminator(fake))}

    def _path_length_penalty(self, batch: Batch) -> Losses:
        penalty = self.path_length(self.generator, self._latents(max(1, len(batch["real"]) // 2)))
        return {"path_length": penalty * self.params.path_length * PATH_LENGTH_EVERY}

    def _discriminator_loss(self, batch: Batch) -> Losses:
        real_logits = self.discriminator(self.augment(batch["real"]))
        self.augment.adapt(real_logits)
        fake_logits = self.discriminator(batch["fake"])
        return {"discriminator": losses.discriminator_loss(real_logits, fake_logits)}

    def _r1_penalty(self, batch: Batch) -> Losses:
        # It is taken at the augmented image, so grid_sample needs no second derivative.
        penalty = losses.r1_penalty(self.discriminator, self.augment(batch["real"]))
        return {"r1": penalty * self.params.r1 * R1_EVERY}

    def validate(self, device: Device) -> Validation:
        count = min(self.params.kid_images, self.examples.count)
        seeded = torch.Generator().manual_seed(0)
        noise = torch.randn(max(count, GRID_SIDE**2), self.params.latent_size, generator=seeded)

        def generate(part: Tensor) -> Tensor:
            images: Tensor = self.ema(self.ema.map(part.to(device.device)))
            return images

        metrics = {"augmentation_probability": self.augment.probability.item()}
        if self.kid and count > 1:
            features = self.kid.features
            reals = self.examples.first(count, device.device)["real"]
            real = torch.cat([features(part) for part in reals.split(16)])
            fake = torch.cat([features(generate(part)) for part in noise[:count].split(16)])
            metrics["kid"] = self.kid(real, fake)
        rows = noise[: GRID_SIDE**2].split(GRID_SIDE)
        return Validation(metrics, tile([to_images(generate(row)) for row in rows]))


def _load_real(crops: Shards, channels: int, index: int, random: np.random.Generator) -> Batch:
    crop = crops.image(index)
    return {"real": grey_to_tensor(np.fliplr(crop) if random.random() < 0.5 else crop, channels)}
