"""Training pairs for a restorer: a clean crop, its degraded copy, and where its iris lies."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from biorestore.circles import Circle, Iris
from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels, resize
from biorestore.iris.geometry import blank_outside, crop_box, crop_iris
from biorestore.iris.normalization import ANGLES, RINGS, normalize, rubber_sheet_points
from biorestore.iris.segmentation import segment
from models.iris.deconvolution import ESTIMATOR_SIZE, PSF_REACH, VIEW
from pipeline.data.shards import Shards
from pipeline.iris.cameras import training_camera
from pipeline.iris.datasets.frames import read_frame
from pipeline.iris.degradation import Degradation
from pipeline.iris.networks import Network
from pipeline.iris.params import IrisTrainParams
from pipeline.training.batches import Examples
from pipeline.training.task import Batch
from pipeline.training.tensors import grey_to_tensor, to_batch

# How far off segmentation is in a blurred frame: the deviations of centre and radius, in radii.
_CENTRE_ERROR, _RADIUS_ERROR = 0.04, 0.035
_BLUR_MARGIN = 0.7  # In iris radii: the part of the frame around the crop whose light reaches it.
_VIEWS = 6  # That the optics estimator gets of each crop. It has one label a view, so needs many.


@dataclass(frozen=True)
class _Pair:
    clean: Pixels
    degraded: Pixels
    scene: Pixels  # The clean crop, with nothing blanked.
    points: NDArray[np.float64]  # (2, RINGS, ANGLES): the normalized iris's, in the crop.
    visible: NDArray[np.uint8]


def degraded_pairs(
    crops: Shards, params: IrisTrainParams, network: Network, window_radii: float
) -> Examples:
    return Examples(len(crops), _PairLoader(crops.cached(), params, network, window_radii))


class _PairLoader:
    def __init__(
        self, crops: Shards, params: IrisTrainParams, network: Network, window_radii: float
    ) -> None:
        self.crops, self.params, self.window_radii = crops, params, window_radii
        self.prior, self.deconvolves = network.config.prior, bool(network.config.deconvolution)
        self._segmentations: dict[int, Iris | None] = {}
        self._packed_masks: dict[int, NDArray[np.uint8]] = {}

    def __call__(self, index: int, random: np.random.Generator) -> Batch:
        mirror = random.random() < 0.5
        make = self._through_camera if self.params.degradation == "camera" else self._on_crop
        pair = make(index, mirror, random)
        example = {
            "clean": grey_to_tensor(pair.clean, self.prior.channels),
            "degraded": grey_to_tensor(pair.degraded, self.prior.channels),
        }
        if self.params.sheet:
            grid = (2 * np.dstack(list(pair.points)) + 1) / len(pair.clean) - 1
            example["sheet"] = torch.from_numpy(grid).float()
            example["visible"] = torch.from_numpy(pair.visible)[None].float()
        if self.deconvolves:
            example |= _estimator_examples(pair.scene, self.window_radii, random)
        return example

    def _through_camera(self, index: int, mirror: bool, random: np.random.Generator) -> _Pair:
        """Degrades the frame, and then crops it as imperfectly as `restore` does."""
        frame, iris = read_frame(self.crops, index, self.window_radii)
        visible = self._mask(index, frame, iris)
        region = crop_box(iris, self.window_radii + _BLUR_MARGIN).clipped_to(frame)
        frame = _vary_exposure(frame[region.slices], random)
        iris = iris.moved(-region.left, -region.top)
        captured = training_camera(iris.limbus.radius, random).capture(frame, random)
        captured = resize(captured, region.width, region.height)

        error = iris.limbus.radius * random.normal(0, _CENTRE_ERROR, 2)
        x, y = iris.limbus.x + error[0], iris.limbus.y + error[1]
        radius = iris.limbus.radius * math.exp(random.normal(-0.01, _RADIUS_ERROR))
        placed, size = replace(iris, limbus=Circle(x, y, radius)), self.prior.image_size
        box = crop_box(placed, self.window_radii)
        scene, degraded = (
            crop_iris(a, placed, self.window_radii, size)[0] for a in (frame, captured)
        )
        crops = [blank_outside(a, box, frame) if self.deconvolves else a for a in (scene, degraded)]
        points = rubber_sheet_points(iris.moved(-box.left, -box.top).scaled(size / box.width))
        if mirror:
            crops, points[0] = [crop[:, ::-1] for crop in crops], size - 1 - points[0]
        return _Pair(crops[0], crops[1], scene, points, visible)

    def _on_crop(self, index: int, mirror: bool, random: np.random.Generator) -> _Pair:
        """Degrades the stored crop, after a random shift that stands for segmentation's error."""
        assert self.params.degradation != "camera"
        clean = self.crops.image(index)
        size, max_shift = len(clean), round(self.params.shift * len(clean))
        top, left = random.integers(2 * max_shift + 1, size=2)
        (x, y), visible = np.zeros((2, RINGS, ANGLES)), np.zeros((RINGS, ANGLES), np.uint8)
        if self.params.sheet and (iris := self._segmentation(index, clean)):
            (x, y), visible = rubber_sheet_points(iris), self._mask(index, clean, iris)
        points = np.stack([(size - 1 - x if mirror else x) - left, y - top]) + max_shift

        def placed(plane: Pixels) -> Pixels:
            padded = np.pad(plane[:, ::-1] if mirror else plane, max_shift, mode="reflect")
            return padded[top : top + size, left : left + size].copy()

        scene, inside = placed(clean), np.ones_like(clean)
        if self.deconvolves:
            frame, iris = read_frame(self.crops, index, self.window_radii)
            inside = placed(blank_outside(inside, crop_box(iris, self.window_radii), frame))
        degraded = Degradation.draw(self.params.degradation, random).apply(scene)
        return _Pair(scene * inside, degraded * inside, scene, points, visible)

    def _segmentation(self, index: int, crop: Pixels) -> Iris | None:
        if index not in self._segmentations:
            try:
                self._segmentations[index] = segment(crop, validate=False)
            except UnusableImageError:
                self._segmentations[index] = None
        return self._segmentations[index]

    def _mask(self, index: int, image: Pixels, iris: Iris) -> NDArray[np.uint8]:
        if index not in self._packed_masks:
            self._packed_masks[index] = np.packbits(normalize(image, iris).visible, axis=1)
        return np.unpackbits(self._packed_masks[index], axis=1)


def _vary_exposure(frame: Pixels, random: np.random.Generator) -> Pixels:
    """Half the time, another black level, gain and contrast than the data set's own camera has."""
    if random.random() < 0.5:
        return frame
    black, white = 45 * random.random() ** 2, random.uniform(170, 290)
    curve = black + (white - black) * np.linspace(0, 1, 256) ** math.exp(random.normal(0, 0.2))
    return np.asarray(curve.round().clip(0, 255), np.uint8)[frame]


def _estimator_examples(crop: Pixels, window_radii: float, random: np.random.Generator) -> Batch:
    """The middle of the crop through several cameras, with each one's PSF and tone curve."""
    small, side = resize(crop, ESTIMATOR_SIZE), VIEW + 2 * PSF_REACH
    slack = (ESTIMATOR_SIZE - side) // 2
    views, psfs, gammas = [], [], []
    for _ in range(_VIEWS):
        top, left = slack + random.integers(-slack // 3, slack // 3 + 1, size=2)
        scene = np.rot90(small[top : top + side, left : left + side], int(random.integers(4)))
        camera = training_camera(ESTIMATOR_SIZE / window_radii, random)
        # Each of these pixels stands for about four of a frame's, so it has less noise and JPEG.
        quality = camera.jpeg_quality and (camera.jpeg_quality + 200) // 3
        camera = replace(camera, electrons=4 * camera.electrons, jpeg_quality=quality)
        view = resize(camera.capture(np.ascontiguousarray(scene), random), side)
        views.append(view[PSF_REACH:-PSF_REACH, PSF_REACH:-PSF_REACH])
        assert camera.psf is not None
        padded, middle = np.pad(camera.psf, PSF_REACH), len(camera.psf) // 2
        psf = padded[middle : middle + 2 * PSF_REACH + 1, middle : middle + 2 * PSF_REACH + 1]
        psfs.append(psf / psf.sum())
        gammas.append(camera.gamma)
    return {
        "views": to_batch(views),
        "psfs": torch.from_numpy(np.stack(psfs)),
        "gammas": torch.tensor(gammas, dtype=torch.float32),
    }
