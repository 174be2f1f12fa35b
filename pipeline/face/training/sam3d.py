"""SAM3D's objective."""

from collections.abc import Callable, Iterator

import torch

from biorestore.face.alignment import FACE_SIZE
from biorestore.images.pixels import resize, tile
from models.face.baselines import BODIES
from models.face.feature_loss import FeatureLoss
from models.face.sam3d import Network, SAM3DConfig
from pipeline.core.errors import UserError
from pipeline.face.datasets.prior_shards import network_inputs
from pipeline.face.params import FaceTrainParams
from pipeline.metrics.psnr import mean_psnr
from pipeline.training.backbones import FEATURE_BACKBONE, load_backbone
from pipeline.training.batches import Examples
from pipeline.training.device import Device
from pipeline.training.optimizers import OPTIMIZERS, set_lr, warmup_cosine
from pipeline.training.task import Batch, Losses, Phase, Task, Validation
from pipeline.training.tensors import from_uint8, to_images

_HALVING_PERIODS = 5  # The authors halve the learning rate every 20 of 100 epochs.
_VALIDATION_IMAGES, _IMAGES_SHOWN = 128, 10
_FEATURE_LEVEL = 3  # ResNet's third stage, at a sixteenth of the face's size.


def sam3d_config(params: FaceTrainParams, scale: int) -> SAM3DConfig:
    if params.network not in (known := ("sam3d", *BODIES)):
        raise UserError(
            f"params.yaml: face_train.network is {params.network!r}: choose {', '.join(known)}."
        )
    return SAM3DConfig(
        scale=scale,
        width=params.width,
        condition_width=params.condition_width,
        spatial_blocks=params.spatial_blocks,
        channel_blocks=params.channel_blocks,
        upsampler=params.upsampler,
        residual=params.residual,
        network=params.network,
        with_prior=params.with_prior,
        mirror_average=params.mirror_average,
    )


class SAM3DTask(Task):
    busy_batch = 32

    def __init__(
        self,
        network: Network,
        params: FaceTrainParams,
        validation: Examples,
        backbone: Callable[..., torch.nn.Module] = load_backbone,
    ) -> None:
        super().__init__()
        self.network, self.params, self.validation = network, params, validation
        self.features = None
        if params.features:
            options = {"features_only": True, "out_indices": [_FEATURE_LEVEL]}
            self.features = FeatureLoss(backbone(FEATURE_BACKBONE, **options))
        self.optimizers = [
            OPTIMIZERS[params.optimizer](network.parameters(), params.lr, (0.9, 0.999))
        ]

    def phases(self, step: int) -> Iterator[Phase]:
        steps = self.params.steps
        halving = self.params.schedule == "halving"
        factor = (
            0.5 ** (_HALVING_PERIODS * step // steps) if halving else warmup_cosine(step, steps)
        )
        set_lr(self.optimizers[0], self.params.lr * factor)
        yield Phase(self.optimizers[0], self._losses, self.params.clip)

    def _losses(self, batch: Batch) -> Losses:
        output, face = self.network(*network_inputs(batch)), from_uint8(batch["face"])
        errors = (output - face).square().mean((1, 2, 3))
        if self.params.loss == "log_mse":
            # The gradient is that of log MSE, and so of PSNR. The logged value is still the MSE.
            logarithms = (errors + 1e-4).log()
            errors = errors.detach() + (logarithms - logarithms.detach())
        losses = {"mse": errors.mean()}
        if self.features:
            # A clean image leaves little doubt of who it shows, so its PSNR need not pay.
            degraded = ~batch["is_clean"]
            # Picking them out saves a CPU work, but a GPU or a compiled graph would wait to count.
            rows = slice(None) if face.is_cuda or torch.compiler.is_compiling() else degraded
            total = (self.features(output[rows], face[rows]) * degraded[rows]).sum()
            losses["features"] = self.params.features * total / len(face)
        return losses

    def validate(self, device: Device) -> Validation:
        batch = self.validation.first(_VALIDATION_IMAGES, device.device)
        small, prior = network_inputs(batch)
        parts = zip(small.split(16), prior.split(16), strict=True)
        output = to_images(torch.cat([self.network(*part) for part in parts]))
        bicubic = [resize(image, FACE_SIZE) for image in to_images(small)]
        faces = list(batch["face"].cpu().numpy())
        metrics = {
            "val/psnr": mean_psnr(output, faces),
            "val/psnr_of_bicubic": mean_psnr(bicubic, faces),
        }
        return Validation(metrics, tile([row[:_IMAGES_SHOWN] for row in (bicubic, output, faces)]))
