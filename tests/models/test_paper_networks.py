"""The `paper` profile builds networks of the authors' sizes."""

import pytest
import torch

from models.face.regressor import Regressor, RegressorConfig
from models.face.sam3d import SAM3D
from models.iris.gformer import Gformer, GformerConfig
from pipeline.face.params import FaceRegressorParams, FaceTrainParams
from pipeline.face.training.sam3d import sam3d_config
from pipeline.iris.params import IrisPriorParams, IrisTrainParams
from pipeline.iris.training.stylegan2 import prior_config
from tests.recipes import recipe

PAPER = recipe("paper")


def millions(network):
    return sum(parameter.numel() for parameter in network.parameters()) / 1e6


def test_gformer_and_its_prior_have_the_published_sizes():
    prior, train = prior_config(IrisPriorParams.parse(PAPER), 256), IrisTrainParams.parse(PAPER)
    with torch.device("meta"):
        network = Gformer(GformerConfig(prior, train.widths, train.heads, train.residual))
    assert (prior.patch, prior.latent_count) == (1, 14)
    assert millions(network) == pytest.approx(73.1, rel=0.03)
    assert millions(network.prior) == pytest.approx(24.8, rel=0.03)


def test_sam3d_has_the_published_size():
    assert millions(SAM3D(sam3d_config(FaceTrainParams.parse(PAPER), 4))) == pytest.approx(
        3.27, rel=0.03
    )


def test_the_regressor_is_a_resnet_50_with_239_outputs():
    params = FaceRegressorParams.parse(PAPER)
    network = Regressor(RegressorConfig(params.backbone, params.input_size))
    assert millions(network.backbone) == pytest.approx(23.5, rel=0.01)
    assert network(torch.zeros(2, 3, 16, 16)).as_vector().shape == (2, 239)
