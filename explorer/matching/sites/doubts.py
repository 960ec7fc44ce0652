"""Why a question about a value's sizes has no answer, and what would give it one."""

from explorer.errors import Unknown
from explorer.graph.evaluation.symbols import Polynomial, Symbol, label_of, size_of, symbols_in
from explorer.graph.graph import Value
from explorer.graph.proto.types import MadeUpSize, TensorType, show_dims
from explorer.graph.sizes.derivation import derivation_of, fact_of
from explorer.matching.sites.site import Site

GIVE_SIZES = "Give the sizes of"
_NAMED_INPUTS = 3
_NOT_PROVED = "{} is inferred as {}, which is not certain enough to be stored"


class ShapeDoubts:
    """Those about the shape of one value of a site."""

    __slots__ = ("_site", "_value")

    def __init__(self, site: Site, value: Value) -> None:
        self._site = site
        self._value = value

    def no_rank(self) -> Unknown:
        return self._site.doubt(self._only_inferred() or f"the shape of {self._value.name} is not known")

    def not_known(self, size: Polynomial, other: Polynomial | None = None) -> Unknown:
        if other and label_of(size) == label_of(other) and (unknown := self._only_named_alike(size, other)):
            return unknown
        return self._site.doubt(self._what_is_known())

    def may_be_empty(self, size: Polynomial) -> Unknown:
        unknown = self._site.doubt(f"{self._value.name} may be empty, even if the caller's data is not")
        if not self._inputs_behind(symbols_in(size)):
            unknown.remedy = "The model computes that size. Input shapes help only if they decide it."
        return unknown

    def not_proved(self) -> Unknown:
        return Unknown(_NOT_PROVED.format(self._value.name, self._site.type_of(self._value)))

    def _only_inferred(self) -> str:
        """For a rule that does not trust inference, where that has all the numbers."""
        inferred = self._value.type()
        has_all = inferred.shape is not None and all(isinstance(size, int) for size in inferred.shape)
        return _NOT_PROVED.format(self._value.name, inferred) if has_all else ""

    def _what_is_known(self) -> str:
        dims = tuple(map(label_of, fact_of(self._value, self._site.footing).shape or ()))
        known = TensorType(self._site.dtype_of(self._value), dims)
        return self._only_inferred() or f"the shape of {self._value.name} is only known as {known}"

    def _only_named_alike(self, size: Polynomial, other: Polynomial) -> Unknown | None:
        symbols = symbols_in(size) ^ symbols_in(other)
        inputs = self._inputs_behind({symbol for symbol in symbols if symbol.is_namesake})
        if not inputs:
            return None
        name = show_dims((min(symbol.label for symbol in symbols if symbol.is_namesake),))[1:-1]
        unknown = self._site.doubt(f"the model calls two sizes {name}, but nothing in it makes them equal")
        options = [f"--input-shape {value.name}={_declared(value)}" for value in inputs[:_NAMED_INPUTS]]
        names = ", ".join(value.name for value in inputs[:_NAMED_INPUTS])
        unknown.remedy = (
            f"{GIVE_SIZES} {names}, with one name for those that are always equal: {' '.join(options)}, "
            "or Session(input_shapes=)."
        )
        return unknown

    def _inputs_behind(self, symbols: set[Symbol]) -> list[Value]:
        sizes = {part for symbol in symbols for part in symbol.broadcast_of or [size_of(symbol)]}
        axes = derivation_of(self._value.scope.graph, self._site.footing).inputs.axes
        return list(dict.fromkeys(value for size, (value, _) in axes.items() if size in sizes))


class ListDoubts(ShapeDoubts):
    """Those about the sizes that a list of integers holds."""

    __slots__ = ()

    def _what_is_known(self) -> str:
        return f"the sizes in {self._value.name} are known only at run time"


def _declared(value: Value) -> str:
    """A size without a name gets one of its own."""
    dims = enumerate(value.type().shape or ())
    return ",".join(f"{value.name}_{axis}" if isinstance(dim, MadeUpSize) else str(dim) for axis, dim in dims)
