"""Reading an operator list from its TOML file, with a sentence for each mistake in it."""

import json
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

import onnx

from explorer.errors import ExplorerError, brief, suggest
from explorer.graph.proto import protos
from explorer.graph.proto.types import DTYPES, short_name
from explorer.paths import PathLike, user_path
from explorer.rulebook.targets.operator_list import Abilities, OperatorList, type_name
from explorer.runtimes.ort_operators import operators_of_onnx_runtime

KEYS = [field.name for field in fields(Abilities)]
_MOST_BYTES = 2**20
_MOST_MISTAKES = 5  # In one message.
_FIRST_IR_VERSION = 3  # That has opsets.


class _Mistake(Exception):
    """Its message goes on from the file's name."""


def read_list(path: PathLike) -> OperatorList:
    file = user_path(path)
    try:
        with file.open("rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ExplorerError(
            f"The operator list {str(path)!r} cannot be read ({error.strerror}); check the path."
        ) from None
    try:
        return OperatorList(file.name, _abilities(_table(data)), file.absolute())
    except _Mistake as mistake:
        raise ExplorerError(f"{file.name} {mistake}") from None


def _table(data: bytes) -> dict[str, Any]:
    if len(data) > _MOST_BYTES:
        raise _Mistake("is larger than an operator list can be; is it the right file?")
    # All that counts is ASCII, so a comment in a legacy encoding does no harm.
    text = data.decode(json.detect_encoding(data), errors="replace")
    text = unicodedata.normalize("NFKC", text)  # A list that is copied from a web page has no-break spaces.
    try:
        return tomllib.loads("\n".join(text.splitlines()))
    except (ValueError, RecursionError) as error:
        raise _Mistake(
            f'is not valid TOML: {brief(error)}; write lines such as opset = 13 and without = ["Erf", "Pow"].'
        ) from None


def _abilities(table: Mapping[str, Any]) -> Abilities:
    for key, value in table.items():
        if key not in KEYS and isinstance(value, dict):
            raise _Mistake(f"has the heading [{brief(key, 40)}], and a list has none; remove that line.")
        if key not in KEYS:
            hint = suggest(key.lower(), KEYS, f"its keys are {', '.join(KEYS)}.")
            raise _Mistake(f"has the unknown key {brief(key, 40)!r}; {hint}")
    if "operators" in table and "without" in table:
        raise _Mistake("has both operators and without; keep the one that is shorter.")
    opset = _number(table, "opset", 1, protos.NEWEST_OPSET)
    if opset is None:
        raise _Mistake("names no opset; add a line such as opset = 13.")
    ir_version = _number(table, "ir_version", _FIRST_IR_VERSION, onnx.IR_VERSION)
    without = _operators(table, "without")
    if without and "Constant" in without:
        raise _Mistake("is without Constant, which is data that every target takes; remove it from there.")
    return Abilities(opset, _operators(table, "operators"), without, _types(table), ir_version)


def _number(table: Mapping[str, Any], key: str, least: int, most: int) -> int | None:
    value = table.get(key)
    if value is None or (type(value) is int and least <= value <= most):
        return value
    raise _Mistake(
        f"has {key} = {brief(repr(value), 40)}; give a whole number from {least} to {most}, without quotes."
    )


def _names(table: Mapping[str, Any], key: str, example: str) -> list[str] | None:
    value = table.get(key)
    if value is None:
        return None
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise _Mistake(
            f"has {key} = {brief(repr(value), 40)}; write a list of names, as in {key} = {example}."
        )
    if joined := next((name for name in value if len(name.replace(",", " ").split()) > 1), None):
        raise _Mistake(
            f"has several names in {brief(joined, 60)!r}; give each its own quotes, as in {key} = {example}."
        )
    if not value and key != "without":
        raise _Mistake(f"has no name among its {key}; add some, or remove the line to allow all.")
    return [name.strip() for name in value]


def _operators(table: Mapping[str, Any], key: str) -> frozenset[str] | None:
    names = _names(table, key, '["Add", "Erf"]')
    if names is None:
        return None
    # Tool chains print an operator of another domain as com.microsoft::Gelu, too.
    ops = [protos.join_op(*protos.split_op(name.replace("::", "."))) for name in names]
    known = {protos.join_op(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    if not known.issuperset(ops):
        known |= operators_of_onnx_runtime()
        domains = {protos.split_op(op)[0] for op in known} | {"ai.onnx"}
        unknown = [op for op in ops if op not in known and not _is_of_a_vendor(op, domains)]
        # Of two operators of one name, the standard one is meant, unless a domain is written.
        by_type = {protos.split_op(op)[1].lower(): op for op in sorted(known, key=protos.is_standard)}
        by_name = {op.lower(): op for op in known}
        hints = {op: _nearest(op, by_type if protos.is_standard(op) else by_name) for op in unknown}
        _refuse("operator", hints, "write one of another domain as its.domain.Name.")
    return frozenset(ops)


def _is_of_a_vendor(op: str, known_domains: set[str]) -> bool:
    """Nobody can tell how such an operator is spelt."""
    domain, op_type = protos.split_op(op)
    return op_type.isidentifier() and not get_close_matches(domain.lower(), known_domains, cutoff=0.85)


def _types(table: Mapping[str, Any]) -> frozenset[str] | None:
    names = _names(table, "types", '["float16", "int32"]')
    if names is None:
        return None
    spellings = {
        spelling.lower(): type_name(dtype)
        for dtype in DTYPES - {onnx.TensorProto.UNDEFINED}
        for own in [onnx.TensorProto.DataType.Name(dtype)]
        for spelling in (type_name(dtype), short_name(dtype), own, f"tensor({own})")
    }
    spellings |= {"fp16": "float16", "half": "float16", "fp32": "float32", "fp64": "float64"}
    hints = {name: _nearest(name, spellings) for name in names if name.lower() not in spellings}
    _refuse("type", hints, "write names such as float32, float16, int8 or bool.")
    return frozenset(spellings[name.lower()] for name in names)


def _nearest(name: str, spellings: Mapping[str, str]) -> str:
    """Empty if nothing is near. `spellings` gives the right name for each that is in lower case."""
    close = get_close_matches(name.lower(), spellings, n=1)
    return spellings[close[0]] if close else ""


def _refuse(noun: str, nearest: Mapping[str, str], otherwise: str) -> None:
    sentences = [
        f"names the unknown {noun} {brief(name, 60)!r}; {f'did you mean {right!r}?' if right else otherwise}"
        for name, right in nearest.items()
    ]
    if len(sentences) > _MOST_MISTAKES:
        sentences[_MOST_MISTAKES - 1 :] = [f"has {len(sentences) - _MOST_MISTAKES + 1} more like these."]
    if sentences:
        raise _Mistake(" It ".join(sentences))
