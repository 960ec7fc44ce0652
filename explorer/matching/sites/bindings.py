"""What the pieces of a pattern have matched."""

from __future__ import annotations

from typing import Any

from explorer.graph.graph import ORDER, Node, Value
from explorer.matching.patterns.found import Found
from explorer.matching.patterns.pieces import Call, Choice, Output, Piece


class Bindings:
    """What each piece of a pattern has matched so far, and which spelling each choice took."""

    __slots__ = ("also_found", "calls", "chosen", "copiers", "found", "players")

    def __init__(self) -> None:
        self.found: dict[Piece, Found] = {}
        self.chosen: dict[Choice, Piece] = {}
        # The search copies bindings often. So the rest are never changed in place, and copies share them.
        self.calls: tuple[Call, ...] = ()
        self.players: tuple[Node, ...] = ()  # One for each call.
        self.copiers: tuple[Node, ...] = ()  # The nodes that the pattern has seen through.
        # Further values that count as a piece: one that the model computes twice, or that a repair excused.
        self.also_found: tuple[tuple[Piece, Found], ...] = ()

    def copy(self) -> Bindings:
        twin = Bindings.__new__(Bindings)
        twin.found = self.found.copy()
        twin.chosen = self.chosen.copy()
        twin.calls, twin.players = self.calls, self.players
        twin.copiers = self.copiers
        twin.also_found = self.also_found
        return twin

    def moved(self, counterparts: dict[Any, Any]) -> Bindings:
        """These finished bindings at a site that looks alike, whose values are the `counterparts` of this one's."""
        twin = Bindings.__new__(Bindings)
        found = self.found.values()
        twin.found = dict(zip(self.found, map(counterparts.get, found, found), strict=True))
        twin.chosen, twin.calls = self.chosen, self.calls
        twin.players = tuple([counterparts[node.outputs[0]].producer for node in self.players])
        twin.copiers = self.copiers and tuple(
            [counterparts[node.outputs[0]].producer for node in self.copiers]
        )
        twin.also_found = self.also_found and tuple(
            [(piece, counterparts.get(other, other)) for piece, other in self.also_found]
        )
        return twin

    @property
    def played(self) -> list[tuple[Call, Node]]:
        """The pairs are not kept, since Python's collector would visit those of every match time and again."""
        return list(zip(self.calls, self.players, strict=True))

    def bind(self, piece: Piece, found: Found) -> None:
        if piece in self.found:
            self.allow(piece, found)
        else:
            self.found[piece] = found

    def allow(self, piece: Piece, found: Found) -> None:
        """Let `found` count as `piece` from now on, without making it what the piece reads as."""
        self.also_found += ((piece, found),)

    def play(self, call: Call, node: Node) -> None:
        """Record that `node` is the model's counterpart of `call`."""
        self.bind(call, node.outputs[0])
        self.calls += (call,)
        self.players += (node,)

    def has_met(self, piece: Piece, found: Found) -> bool:
        """Whether this very pair was dealt with before."""
        if piece in self.found and self.found[piece] is found:
            return True
        return (piece, found) in self.also_found if self.also_found else False

    def has_seen(self, piece: Piece) -> bool:
        """Whether anything counts as `piece` yet."""
        if piece in self.found:
            return True
        return any(other is piece for other, _ in self.also_found) if self.also_found else False

    def has(self, piece: Piece) -> bool:
        """Whether the spelling that matched contains `piece`. It contains every output of its operators."""
        return piece in self.found or (isinstance(piece, Output) and piece.call in self.found)

    def get(self, piece: Piece) -> Found:
        if piece not in self.found and isinstance(piece, Output):
            nodes = [node for call, node in self.played if call is piece.call]
            return nodes[0].outputs[piece.index] if nodes and piece.index < len(nodes[0].outputs) else None
        return self.found.get(piece)

    def values(self, piece: Piece) -> list[Value]:
        """Every value of the model that counts as `piece`."""
        everything = [self.get(piece), *(found for other, found in self.also_found if other is piece)]
        return list(dict.fromkeys(found for found in everything if isinstance(found, Value)))

    def nodes(self) -> tuple[Node, ...]:
        """The matched nodes, in graph order."""
        nodes = dict.fromkeys(self.players + self.copiers)
        return tuple(sorted(nodes, key=ORDER))  # Quick, since the search meets them nearly backwards.
