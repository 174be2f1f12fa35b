import cv2
import lpips
import numpy as np
import pytest
import timm
import torch
from torchmetrics.functional.image import structural_similarity_index_measure

from pipeline.metrics import full_reference
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.full_reference import FullReferenceMetrics, ssim
from pipeline.training.backbones import LPIPS_BACKBONE
from tests.stand_ins import eye_frame

IMAGES, REFERENCES = np.random.default_rng(0).integers(256, size=(2, 4, 32, 32, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def expected_lpips():
    """The `lpips` package's own score. A random VGG-16 stands in for the download on both sides.

    The package is handed the layers themselves, so no weight reaches it through our mapping.
    """
    with torch.device("meta"):  # The classifier is large and unused.
        vgg = timm.create_model(LPIPS_BACKBONE)
    torch.manual_seed(0)
    for name, weights in vgg.features.to_empty(device="cpu").named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weights, std=0.1)
        else:
            torch.nn.init.kaiming_normal_(weights)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torchvision.models.vgg16", lambda **_: vgg)
        metric = lpips.LPIPS(net="vgg", verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(full_reference, "load_backbone", {LPIPS_BACKBONE: vgg}.get)
        full_reference._load_lpips.cache_clear()
        yield lambda *pair: metric(*map(lpips.im2tensor, pair)).item()
    full_reference._load_lpips.cache_clear()


def test_an_untouched_image_scores_best_but_finitely():
    metrics = FullReferenceMetrics(lpips_images=0)
    metrics.add([REFERENCES[0], IMAGES[0]], [REFERENCES[0]] * 2)
    assert metrics.scores["psnr"][0] == pytest.approx(58.9, abs=0.05)
    assert metrics.scores["ssim"] == pytest.approx([1, 0], abs=0.05)
    assert "lpips" not in metrics.scores


@pytest.mark.parametrize("reference", [REFERENCES[0], eye_frame("ann", 0)[0][100:300, 200:440]])
def test_ssim_agrees_with_torchmetrics_in_double_precision(reference):
    image = cv2.blur(reference, (5, 5))
    pair = (torch.tensor(np.atleast_3d(x) / 255).permute(2, 0, 1)[None] for x in (image, reference))
    expected = structural_similarity_index_measure(*pair, data_range=1.0).item()
    assert ssim(image, reference) == pytest.approx(expected, abs=2e-5)


def test_no_score_comes_from_a_convolution_that_may_use_tf32(expected_lpips, monkeypatch):
    allowed, convolve = [], torch.nn.functional.conv2d

    def watched(*arguments, **options):
        allowed.append(torch.backends.cudnn.allow_tf32)
        return convolve(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "conv2d", watched)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    FullReferenceMetrics(lpips_images=1).add(IMAGES[:1], REFERENCES[:1])
    assert set(allowed) == {False}
    assert torch.backends.cudnn.allow_tf32


def test_lpips_agrees_with_its_authors_package_on_colour_and_grey(expected_lpips):
    colour = IMAGES[0], REFERENCES[0]
    grey = [image[..., 0] for image in colour]
    metrics = FullReferenceMetrics(lpips_images=2)
    metrics.add(*zip(colour, grey, strict=True))
    expected = [expected_lpips(*colour), expected_lpips(*(np.dstack([g] * 3) for g in grey))]
    assert min(expected) > 0.01
    assert metrics.scores["lpips"] == pytest.approx(expected, rel=1e-4)


def test_lpips_scores_only_the_first_images_however_they_are_batched(expected_lpips):
    metrics = FullReferenceMetrics(lpips_images=3)
    for batch in (slice(2), slice(2, 4)):
        metrics.add(IMAGES[batch], REFERENCES[batch])
    expected = list(map(expected_lpips, IMAGES[:3], REFERENCES[:3]))
    assert metrics.scores["lpips"] == pytest.approx(expected, rel=1e-4)
    assert len(metrics.scores["psnr"]) == 4
    people = ["ann", "ann", "bo", "cy"]
    mean = metrics.estimates(Bootstrap(people, 40), people)["lpips"].value
    assert mean == pytest.approx(np.mean(expected), rel=1e-4)
