"""onnx's reference evaluator, with the operator that it lacks. It is slow to import."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from explorer.errors import ExplorerError, brief
from explorer.graph.proto.inlining import inlined
from explorer.graph.proto.protos import join_op
from explorer.graph.proto.types import Array
from explorer.runtimes.runtime import Kernel, Mode, NodeTime, Refused, Runtime


class GroupNorm(OpRun):
    """com.microsoft.GroupNorm, which is made for GPUs: neither runtime can run it on a CPU."""

    op_domain = "com.microsoft"

    def _run(
        self, x: Array, gamma: Array, beta: Array, *, groups: int, activation: int, **others: Any
    ) -> tuple[Array]:
        channels_last = others.get("channels_last", 1)
        data = (np.moveaxis(x, -1, 1) if channels_last else x).astype(np.float64)
        if not (data.ndim == 4 and gamma.shape == beta.shape == data.shape[1:2]):
            raise ValueError("GroupNorm takes an image, and one gamma and one beta for each channel")
        grouped = data.reshape(len(data), groups, -1)
        spread = np.sqrt(grouped.var(-1, keepdims=True) + others.get("epsilon", 1e-5))
        y = ((grouped - grouped.mean(-1, keepdims=True)) / spread).reshape(data.shape)
        y = y * gamma[:, None, None] + beta[:, None, None]
        if activation:
            y = y / (1 + np.exp(-y))
        return ((np.moveaxis(y, 1, -1) if channels_last else y).astype(x.dtype),)


class _Reference:
    name = "onnx's reference"
    package = "onnx"
    modes: tuple[Mode, ...] = (Mode.OPTIMISER_OFF,)

    def version(self) -> str:
        return onnx.__version__

    def load(self, file: Path, mode: Mode, *, profile: bool = False) -> "_Evaluator":
        return _Evaluator(onnx.load(file))

    def kernels(self) -> Iterable[Kernel]:
        """It is written for every operator and type that ONNX defines."""
        for schema in onnx.defs.get_all_schemas_with_history():
            yield Kernel(join_op(schema.domain, schema.name), schema.since_version, {})
        yield Kernel(join_op(GroupNorm.op_domain, GroupNorm.__name__), 1, {})


REFERENCE: Runtime = _Reference()


class _Evaluator:
    def __init__(self, model: onnx.ModelProto) -> None:
        try:
            model = inlined(model)
        except ExplorerError as error:
            raise Refused(brief(error, 240)) from None
        with _translating_errors():
            self._evaluator = ReferenceEvaluator(model, new_ops=[GroupNorm])

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        with _translating_errors(), np.errstate(all="ignore"):
            return list(self._evaluator.run(list(outputs), dict(feed)))

    def node_seconds(self) -> list[NodeTime]:
        """Its times would say nothing of any other runtime."""
        return []


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # It lets through whatever numpy raises.
        raise Refused(brief(error, 240)) from None
