"""Choosing sizes for the dimensions that the inputs leave free."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import onnx

from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.reading.flow import Flow, int_attribute
from explorer.evidence.reading.roles import is_named_mask
from explorer.graph.inference.inferred import infer
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType
from explorer.runtimes.sandbox import NotRun

Lengths = dict[str, int]  # For each free dimension.
InputSizes = dict[str, tuple[int, ...]]  # For each input.
_USUAL_SIZES = (8, 32, 48, 224)  # Of models that halve an image several times, or take one height only.
_SOUND_SIZES = (2000, 16000)  # Of models that take their samples in windows.
_UNEQUAL_PLACES = 3  # Of each name.


class FreeDimensions:
    """The dimensions that are left open by all of the models, and by the inputs that the user gave."""

    def __init__(self, flows: Sequence[Flow], given: Feed, *, is_site: bool) -> None:
        models = [flow.model for flow in flows]
        self._same_as: dict[str, int | str] = {}
        self._dims: dict[str, list[int | str]] = {}
        inputs = required(models[0])
        for number, model in enumerate(models):
            for name, declared in required(model).items():
                if name in inputs and declared.dtype and declared.shape is not None:
                    dims = [_name(dim, number, f"{name}[{axis}]") for axis, dim in enumerate(declared.shape)]
                    self._unify(name, dims)
        for name, value in given.items():
            self._unify(name, list(getattr(value, "shape", ())))
        self._missing = [name for name in inputs if name not in given]
        self.names: list[str] = []
        self.batches: set[str] = set()
        self._image_sides: set[str] = set()  # A network shrinks them, so they must not start small.
        for name in self._missing:
            if name not in self._dims:
                raise NotRun(
                    f"{name} is no tensor of known rank, so it cannot be generated; pass your own inputs"
                )
            dims = list(map(self._resolve, self._dims[name]))
            self.names += [
                dim for dim in dict.fromkeys(dims) if isinstance(dim, str) and dim not in self.names
            ]
            if dims and isinstance(dims[0], str) and (len(dims) > 1 or not is_site):
                self.batches.add(dims[0])
            if len(dims) == 4 and dims[1] in (1, 3, 4) and not (is_site or _is_named_cache(name)):
                self._image_sides.update(dim for dim in dims[2:] if isinstance(dim, str))
        self._sums = {name: terms for name in self.names if (terms := self._terms(name))}
        self._sums |= self._mask_over_cache(models[0])
        self.names = [name for name in self.names if name not in self._sums]
        self.not_batches = [name for name in self.names if name not in self.batches]
        self.sequences = [name for name in self.not_batches if name not in self._image_sides]
        self.joined = [name for name in self.names if name in self._concatenated(flows[0], only_first=False)]
        named = (self._dims[name] for name in self._missing if _is_named_cache(name))
        caches = {self._resolve(dim) for dims in named for dim in dims}
        caches |= self._concatenated(flows[0], only_first=True)
        self.caches = [name for name in self.not_batches if name in caches]  # They start empty.

    @staticmethod
    def groups(names: list[str], most_alone: int) -> list[list[str]]:
        """The dimensions to change: all at once, and then each alone."""
        alone = [[name] for name in names[:most_alone]] if len(names) > 1 else []
        return [names, *alone] if names else []

    def first_tries(self) -> list[Lengths]:
        """Sizes to try until the model runs. Unequal ones come first, since they show a wrong axis."""
        unequal = {name: 5 + i % 5 for i, name in enumerate(self.names)}
        unequal |= {name: 64 + 32 * (i % 2) for i, name in enumerate(self.names) if name in self._image_sides}
        others = [unequal, *(dict.fromkeys(self.names, size) for size in _USUAL_SIZES)]
        others += [unequal | dict.fromkeys(self.sequences[-1:], size) for size in _SOUND_SIZES]
        batches = self.batches.intersection(self.names)
        return _distinct([sizes | dict.fromkeys(batches, batch) for batch in (2, 1) for sizes in others])

    def other_tries(self, first: Lengths, names: Sequence[str]) -> list[Lengths]:
        """Sizes that differ from `first` in these dimensions: by an odd step, an even one, and a factor.

        The odd step comes first, since strides and padding treat odd and even sizes differently.
        """
        batches = {name: first[name] + 1 for name in names if name in self.batches}
        steps = {name: 32 if name in self._image_sides else 4 for name in names if name not in batches}
        odd = {name: first[name] + step - 1 for name, step in steps.items()}
        even = {name: first[name] + step for name, step in steps.items()}
        doubled = {name: 2 * first[name] for name in steps}
        return _distinct([first | batches | sizes for sizes in (odd, even, doubled)])

    def unequal(self, first: Lengths, promised: Collection[str]) -> Iterator[tuple[str, InputSizes]]:
        """For a name that stands at several places, shapes in which one of them is longer.

        No runtime checks a name. Only in the inputs whose shape the user has `promised` does it hold.
        """
        shapes, places = self.shapes(first), defaultdict(list)
        for name in self._missing:
            for axis, dim in enumerate(map(self._resolve, self._dims[name])):
                places[dim].append((name, axis))
        for dim, found in places.items():
            bound = [place for place in found if place[0] in promised]
            groups = [[place] for place in found if place not in bound] + ([bound] if bound else [])
            for group in groups[:_UNEQUAL_PLACES] if isinstance(dim, str) and len(groups) > 1 else ():
                longer = {
                    name: tuple(size + 2 * ((name, axis) in group) for axis, size in enumerate(shape))
                    for name, shape in shapes.items()
                }
                yield str(dim), longer

    def shapes(self, sizes: Lengths) -> InputSizes:
        def size(dim: int | str) -> int:
            dim = self._resolve(dim)
            if isinstance(dim, int):
                return dim
            return sum(map(size, self._sums[dim])) if dim in self._sums else sizes[dim]

        return {name: tuple(map(size, self._dims[name])) for name in self._missing}

    def _unify(self, name: str, dims: list[int | str]) -> None:
        """What one model fixes or calls equal holds for the other too."""
        known = self._dims.setdefault(name, dims)
        if len(known) != len(dims):
            return
        for first, second in zip(known, dims, strict=True):
            first, second = self._resolve(first), self._resolve(second)
            if isinstance(second, str) and first != second:
                self._same_as[second] = first
            elif isinstance(first, str) and first != second:
                self._same_as[first] = second

    def _resolve(self, dim: int | str) -> int | str:
        while isinstance(dim, str) and dim in self._same_as:
            dim = self._same_as[dim]
        return dim

    def _concatenated(self, flow: Flow, *, only_first: bool) -> set[int | str]:
        """The lengths along which a Concat joins an input to something else."""
        found = set()
        for name in self._missing:
            dims = self._dims[name]
            for node, position in flow.readers[name]:
                axis = int_attribute(node, "axis")
                is_joined = node.op_type == "Concat" and len(set(node.input)) > 1
                if is_joined and -len(dims) <= axis < len(dims) and not (only_first and position):
                    found.add(self._resolve(dims[axis]))
        return found

    def _mask_over_cache(self, model: onnx.ModelProto) -> dict[str, list[int | str]]:
        """A decoder's mask covers its cache and the new tokens, whatever the exporter has called that length."""
        dims = {name: list(map(self._resolve, self._dims.get(name, []))) for name in required(model)}
        masks = [name for name in dims if is_named_mask(name) and "encoder" not in name and dims[name]]
        caches = [name for name in dims if "past" in name]
        tokens = [name for name in dims if name not in masks + caches and len(dims[name]) >= 2]
        past = [dim for name in caches for dim in dims[name] if isinstance(dim, str)]
        past = [dim for dim in past if dim not in self.batches]
        if not (masks and tokens and past):
            return {}
        total = dims[masks[0]][-1]
        if isinstance(total, int) or any(total in dims[name] for name in caches + tokens):
            return {}
        return {total: [past[0], dims[tokens[0]][1]]}

    def _terms(self, name: str) -> list[int | str]:
        """A decoder's mask is as long as `past_length + length`, and exporters name it so."""
        terms: list[int | str] = [int(t) if t.isdecimal() else t for t in map(str.strip, name.split("+"))]
        known = (self._resolve(term) for term in terms)
        is_sum = len(terms) > 1 and all(
            isinstance(t, int) or (t in self.names and "+" not in t) for t in known
        )
        return terms if is_sum else []


def _distinct(tries: list[Lengths]) -> list[Lengths]:
    return [sizes for number, sizes in enumerate(tries) if sizes not in tries[:number]]


def _is_named_cache(name: str) -> bool:
    return "past" in name or "cache" in name


def _name(dim: object, model: int, place: str) -> int | str:
    """Two models may use one name for different dimensions, and a nameless one goes by its place."""
    if isinstance(dim, int):
        return dim
    name = place if str(dim) == "?" else str(dim)
    return f"{name} of the second model" if model else name


def beyond_limit(model: onnx.ModelProto, shapes: InputSizes, limit: int) -> str:
    """Which tensor would be too large, by inference alone. Empty if none."""
    model = protos.copy(model)
    for info in model.graph.input:
        if info.name in shapes and info.type.HasField("tensor_type"):
            info.type.CopyFrom(TensorType(info.type.tensor_type.elem_type, shapes[info.name]).to_proto())
    for info in model.graph.output:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    weights = {tensor.name for tensor in model.graph.initializer}
    for body in protos.bodies(infer(model).graph):
        assert isinstance(body, onnx.GraphProto)
        for info in (*body.input, *body.value_info, *body.output):
            size = math.prod([max(dim.dim_value, 1) for dim in info.type.tensor_type.shape.dim])
            if size > limit and info.name not in weights:
                return f"{info.name} would hold {size:,} elements, and the limit is {limit:,}"
    return ""
