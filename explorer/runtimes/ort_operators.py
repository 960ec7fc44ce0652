"""The names of all operators that ONNX Runtime defines, whether or not it has a kernel for them here."""

from functools import cache

from explorer.errors import ExplorerError
from explorer.graph.proto import protos
from explorer.runtimes.sandbox import SANDBOX, NotRun

_SECONDS = 60


@cache
def operators_of_onnx_runtime() -> frozenset[str]:
    try:
        return SANDBOX.run(_ask, _SECONDS)
    except NotRun as reason:
        raise ExplorerError(
            f"ONNX Runtime does not say which operators it has: {reason}; install it anew."
        ) from None


def _ask() -> frozenset[str]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    return frozenset(protos.join_op(schema.domain, schema.name) for schema in get_all_operator_schema())
