"""Two models as they are judged: with float16 rounded, and with the same random draws."""

from collections.abc import Sequence

import onnx

from explorer.evidence.reading.flow import Flow
from explorer.evidence.variants.draws import fix_draws, seeds_for
from explorer.evidence.variants.halves import has_halves, round_halves
from explorer.graph.proto import protos
from explorer.runtimes.scratch import ModelFile


class Fair:
    """One of the models. Most need neither change, and are run from their own file."""

    def __init__(self, flow: Flow, seeds: dict[str, int]) -> None:
        self.flow = flow
        self.has_halves = has_halves(flow)
        self.has_draws = bool(seeds)
        self._seeds = seeds

    def model(self, *, rounds: bool = True) -> onnx.ModelProto:
        """A copy, with its functions inlined."""
        model = protos.copy(self.flow.model)
        if self.has_draws:
            fix_draws(model, self.flow, self._seeds)
        if self.has_halves and rounds:
            round_halves(model, self.flow)
        return model

    def file(self, *, rounds: bool = True) -> ModelFile:
        is_altered = self.has_draws or (self.has_halves and rounds)
        return self.flow.file.variant(self.model(rounds=rounds)) if is_altered else self.flow.file


def made_fair(flows: Sequence[Flow]) -> list[Fair]:
    return list(map(Fair, flows, seeds_for(flows)))
