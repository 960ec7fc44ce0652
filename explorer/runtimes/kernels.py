"""Which operators and element types a runtime has kernels for. It is asked once, and the answer is kept on disk."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial

import onnx

from explorer.errors import ExplorerError
from explorer.graph.proto import protos
from explorer.runtimes.remembered import cache_file
from explorer.runtimes.runtime import Kernel, Refused, Runtime, refusal_to_load
from explorer.runtimes.sandbox import SANDBOX, NotRun
from explorer.runtimes.scratch import ModelFile, Scratch

_SECONDS = 300
_USUAL_OPSET, _USUAL_IR_VERSION = 11, 6


class Kernels:
    """The kernels of one runtime."""

    def __init__(
        self, newest_opset: int, by_op: Mapping[str, str], newest_ir_version: int = onnx.IR_VERSION
    ) -> None:
        self.newest_opset = newest_opset  # That the runtime loads.
        self.newest_ir_version = newest_ir_version
        self._by_op = dict(by_op)  # As `packed` gives them.
        self.are_listed = bool(self._by_op)  # Otherwise only a run tells what the runtime has.

    def has(self, op: str, opset: int, types: Mapping[str, int] | None = None) -> bool:
        """Whether the operator runs as one node at this opset. `types` binds some of its type variables."""
        schema = protos.schema(op, opset)  # None for an operator of the runtime's own.
        return any(
            all(dtype in kernel.types.get(variable, [dtype]) for variable, dtype in (types or {}).items())
            for kernel in _unpacked(self._by_op.get(op, "[]"))
            if schema is None or kernel.version == schema.since_version
        )


def packed(kernels: Iterable[Kernel]) -> dict[str, str]:
    """For each operator, its kernels as JSON. A model needs only a few of the hundreds unpacked."""
    by_op = defaultdict(list)
    for kernel in kernels:
        by_op[kernel.op].append(kernel)
    return {op: json.dumps(rows) for op, rows in by_op.items()}


@cache
def _unpacked(text: str) -> list[Kernel]:
    return [Kernel(*row) for row in json.loads(text)]


@cache
def kernels_of(runtime: Runtime) -> Kernels:
    """None of the runtime's code runs in this process."""
    file = cache_file(runtime, "kernels")
    with suppress(OSError, ValueError, TypeError):  # It is missing, or another process is just writing it.
        return Kernels(*json.loads(file.read_bytes()))
    try:
        answer = SANDBOX.run(partial(_ask, runtime), _SECONDS)
    except NotRun as reason:
        raise ExplorerError(
            f"{runtime.name} cannot be used: {reason}; install it anew, or choose another target."
        ) from None
    with suppress(OSError):  # Then it is asked again next time.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(answer))
    return Kernels(*answer)


def refuse_if_broken(runtime: Runtime) -> None:
    """In the sandbox: raise `NotRun` if it loads nothing at all, like one for GPUs without their driver."""
    if refusal := _refusal(runtime, _USUAL_OPSET, _USUAL_IR_VERSION):
        raise NotRun(f"it does not load a model of one node ({refusal})")


def _ask(runtime: Runtime) -> tuple[int, dict[str, str], int]:
    refuse_if_broken(runtime)
    opsets, ir_versions = range(protos.NEWEST_OPSET, 0, -1), range(onnx.IR_VERSION, 0, -1)
    opset = next(opset for opset in opsets if not _refusal(runtime, opset, _USUAL_IR_VERSION))
    ir_version = next(version for version in ir_versions if not _refusal(runtime, _USUAL_OPSET, version))
    return opset, packed(runtime.kernels()), ir_version


def _refusal(runtime: Runtime, opset: int, ir_version: int) -> Refused | None:
    text = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> g (float[1] x) => (float[1] y) {{ y = Neg(x) }}'
    with Scratch() as scratch:
        return refusal_to_load(runtime, ModelFile.write(onnx.parser.parse_model(text), scratch.folder).path)
