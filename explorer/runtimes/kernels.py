"""Which operators and element types a runtime has kernels for. It is asked once, and the answer is kept on disk."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from zlib import crc32

import onnx
from platformdirs import user_cache_path

from explorer.errors import ExplorerError
from explorer.graph.proto import protos
from explorer.runtimes.runtime import Kernel, Refused, Runtime
from explorer.runtimes.sandbox import SANDBOX, NotRun
from explorer.runtimes.scratch import ModelFile, Scratch

_SECONDS = 300


class Kernels:
    """The kernels of one runtime."""

    def __init__(self, newest_opset: int, kernels: Iterable[Kernel]) -> None:
        self.newest_opset = newest_opset  # That the runtime loads.
        self._by_op: dict[str, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            self._by_op[kernel.op].append(kernel)

    def has(self, op: str, opset: int, types: Mapping[str, int] | None = None) -> bool:
        """Whether the operator runs as one node at this opset. `types` binds some of its type variables."""
        schema = protos.schema(op, opset)  # None for an operator of the runtime's own.
        return any(
            all(dtype in kernel.types.get(variable, [dtype]) for variable, dtype in (types or {}).items())
            for kernel in self._by_op.get(op, ())
            if schema is None or kernel.version == schema.since_version
        )


@cache
def kernels_of(runtime: Runtime) -> Kernels:
    """None of the runtime's code runs in this process."""
    file = _cache_file(runtime)
    with suppress(OSError, ValueError, TypeError):  # It is missing, or another process is just writing it.
        newest_opset, rows = json.loads(file.read_bytes())
        return Kernels(newest_opset, (Kernel(*row) for row in rows))
    try:
        answer = SANDBOX.run(partial(_ask, runtime), _SECONDS)
    except NotRun as reason:
        raise ExplorerError(
            f"{runtime.name} does not say what it can run: {reason}; install it anew."
        ) from None
    with suppress(OSError):  # Then it is asked again next time.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(answer))
    return Kernels(*answer)


def _ask(runtime: Runtime) -> tuple[int, list[Kernel]]:
    opsets = range(onnx.defs.onnx_opset_version(), 0, -1)
    return next((opset for opset in opsets if _loads(runtime, opset)), 0), list(runtime.kernels())


def _loads(runtime: Runtime, opset: int) -> bool:
    text = f'<ir_version: 8, opset_import: ["" : {opset}]> g (float[1] x) => (float[1] y) {{ y = Neg(x) }}'
    with Scratch() as scratch, suppress(Refused):
        runtime.load(ModelFile.write(onnx.parser.parse_model(text), scratch.folder).path, runtime.modes[0])
        return True
    return False


def _cache_file(runtime: Runtime) -> Path:
    """Installing another version of the runtime, or of the explorer, gives another name."""
    spec = find_spec(runtime.package)
    if spec is None or spec.origin is None:
        raise ExplorerError(f"{runtime.name} is not installed; run `pip install {runtime.package}`.")
    installed = [(path, Path(path).stat().st_ctime_ns) for path in (spec.origin, __file__)]
    key = crc32(repr([runtime.name, installed]).encode())
    return user_cache_path("onnx-rewrite-explorer") / f"kernels-{runtime.package}-{key:08x}.json"
