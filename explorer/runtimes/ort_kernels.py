"""Asking ONNX Runtime for its list of kernels. Only the sandbox and guests import this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema, get_all_opkernel_def

from explorer.runtimes.ort_sessions import CPU
from explorer.runtimes.runtime import Kernel

# In the order of their numbers. A guest has no onnx to ask.
_TYPE_NAMES = (
    "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 complex128 "
    "bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2"
)
DTYPES = {f"tensor({name})": dtype for dtype, name in enumerate(_TYPE_NAMES.split())}
_OPEN_END = 2**30


def is_for_cpus() -> bool:
    return set(ort.get_available_providers()) <= {CPU, "AzureExecutionProvider"}


def listed(provider: str) -> Iterator[Kernel]:
    """With those of the CPU. A build for GPUs crashes here while a driver is missing."""
    schemas = defaultdict(list)
    for schema in get_all_operator_schema():
        schemas[schema.domain, schema.name].append(schema)
    for kernel in get_all_opkernel_def():
        first, last = kernel.version_range
        for schema in schemas[kernel.domain, kernel.op_name] if kernel.provider in (provider, CPU) else ():
            # A kernel that is open at the end serves only the version that it starts at.
            if schema.since_version == first or first < schema.since_version <= last < _OPEN_END:
                yield kernel_of(schema, _allowed_by(schema, kernel.type_constraints))


def _allowed_by(schema: Any, types: dict[str, list[str]]) -> dict[str, list[str]]:
    """Some kernels take a type that their own schema refuses, as SkipLayerNormalization's takes double.

    A variable that stands for no tensor, as ZipMap's does, limits no element type.
    """
    allowed = {
        constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints
    }
    return {
        variable: [name for name in names if name in allowed.get(variable, names)]
        for variable, names in types.items()
        if any(name.startswith("tensor") for name in names)
    }


def kernel_of(schema: Any, types: dict[str, list[str]]) -> Kernel:
    dtypes = {
        variable: [DTYPES[name] for name in map(str.lower, names) if name in DTYPES]
        for variable, names in types.items()
    }
    for allowed in dtypes.values():
        if DTYPES["tensor(float)"] in allowed:  # It casts float16 to float where it has to.
            allowed.append(DTYPES["tensor(float16)"])
    return Kernel(".".join(filter(None, [schema.domain, schema.name])), schema.since_version, dtypes)
