import torch

from pipeline.core import paths
from pipeline.data.shards import Shards
from pipeline.iris.training.validation import RecognitionProbes
from pipeline.tools.bench.inputs import untrained_gformer
from pipeline.training.device import Device
from tests.recipes import TINY, recipe


def test_the_curve_of_recognition_follows_what_the_network_does(trainable):
    network = untrained_gformer(recipe(TINY))
    probes = RecognitionProbes(Shards(paths.IRIS_CROPS, "val"), network, 2.3)
    kept, wiped = (
        probes.score(change, Device.best()).metrics
        for change in (torch.nn.Identity(), torch.zeros_like)
    )
    assert kept["val/tar"] == kept["val/tar_of_input"] == wiped["val/tar_of_input"]
    assert wiped["val/tar"] == 0 < 0.4 < kept["val/tar"]
