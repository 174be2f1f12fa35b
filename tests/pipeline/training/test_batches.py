import pytest
import torch

from pipeline.training.batches import Examples, StepBatches


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_each_epoch_holds_every_example_once_in_a_new_order(ranks):
    examples = Examples(10, lambda index, random: {"index": torch.tensor(index)})
    shares = [StepBatches(examples, 5, 0, rank, ranks) for rank in range(ranks)]
    drawn = [share[step]["index"] for step in range(4) for share in shares]
    first, second = torch.cat(drawn).view(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
