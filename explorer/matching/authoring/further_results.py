"""Reading what a rule's `replacement` returns: one formula, or one for each of several values."""

from collections.abc import Iterable, Mapping

from explorer.errors import ExplorerError
from explorer.graph.graph import Value
from explorer.matching.authoring.language import Expr, piece_of
from explorer.matching.patterns.pieces import Piece
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.site import Site


def formulas(returned: object, result: Value) -> dict[Value, Piece]:
    """The formula for each value that is defined anew, starting with `result`, in which the pattern ends."""
    if isinstance(returned, Expr):
        return {result: piece_of(returned)}
    if not isinstance(returned, Mapping):
        if isinstance(returned, tuple | list) and any(isinstance(item, Expr) for item in returned):
            raise ExplorerError("Several results need their places; return {self.pattern: …, self.part: …}.")
        return {result: piece_of(returned)}
    given = {_inner_value(key): piece_of(formula) for key, formula in returned.items()}
    if result not in given:
        raise ExplorerError("The replacement lacks the pattern's own result; add self.pattern as a key.")
    return {result: given[result], **given}


def _inner_value(key: object) -> Value:
    piece = piece_of(key) if isinstance(key, Expr) else None
    if not isinstance(piece, MatchedValue):
        raise ExplorerError(
            "A result's key must be a part that matched, such as self.pattern; is `self.` missing?"
        )
    piece.node()  # Raises unless the pattern makes it.
    assert isinstance(piece.found, Value)
    return piece.found


def is_needed(site: Site, value: Value) -> bool:
    """Whether a further result has to be defined anew. One that only the site reads goes with the site."""
    if value.is_output or site.other_readers(value):
        return True
    if any(is_needed(site, user.outputs[0]) for user in value.users if user in site.bindings.copiers):
        return True  # That copy stays, and would keep the old node.
    # A node with several outputs may go because of another one, and then nothing would define this.
    return bool(value.users) and value.producer is not None and len(value.producer.outputs) > 1


def watched_values(site: Site, results: Iterable[Value]) -> list[Value]:
    """The values whose readers decide which of several results are needed, and where the new nodes can go.

    These are the results, and all that is computed from them before the site ends.
    """
    values = dict.fromkeys(results)
    stack = list(values)
    while stack:
        early_readers = [user for user in stack.pop().users if user.order < site.root.order]
        fresh = [value for user in early_readers for value in user.outputs if value not in values]
        values.update(dict.fromkeys(fresh))
        stack += fresh
    return list(values)
