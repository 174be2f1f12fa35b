"""Replays a function's kernels as one CUDA graph, which needs no compiler and changes no result."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

from pipeline.core.progress import log

NOT_GRAPHED = "Going on without CUDA graphs, and so more slowly."
Function = Callable[[Tensor], Tensor]


class Graphed:
    """Records `function` for each shape of input, for work that waits on its launches.

    The function must take no gradient, draw no random number and never wait for the GPU. On a CPU,
    or if a recording fails or differs, it is simply called.
    """

    def __init__(self, function: Function) -> None:
        self.function, self.failed = function, False
        self._replays: dict[tuple[torch.Size, torch.device], Function] = {}

    def __call__(self, x: Tensor) -> Tensor:
        if self.failed or not x.is_cuda:
            return self.function(x)
        if replay := self._replays.get((x.shape, x.device)):
            return replay(x)
        expected = self.function(x)  # It also warms the libraries up, as recording requires.
        try:
            replay = self._record(torch.ones_like(x))
            torch.testing.assert_close(replay(x), expected, equal_nan=True)
            self._replays[x.shape, x.device] = replay
        except Exception as error:
            log(f"{NOT_GRAPHED} Recording one raised {type(error).__name__}.")
            self.failed = True
        return expected

    def _record(self, inputs: Tensor) -> Function:
        graph, in_use = torch.cuda.CUDAGraph(), threading.Lock()
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # A failure would leave another set.
            torch.cuda.graph(graph, capture_error_mode="thread_local"),  # The loader pins memory.
        ):
            outputs = self.function(inputs)

        def replay(x: Tensor) -> Tensor:
            with in_use:
                inputs.copy_(x)
                graph.replay()
                return outputs.clone()

        return replay
