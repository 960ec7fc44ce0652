"""Decisions as plain data, which name their sites and so outlive the graph that they were made on."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class OpsetEntry(Strict):
    action: Literal["upgrade", "lower"]
    opset: int
    step: int = 0

    def __str__(self) -> str:
        return f"{self.action} to opset {self.opset}"


class MatchEntry(Strict):
    action: Literal["accept", "reject"]
    rule: str
    graph: str = ""
    root: str
    fingerprint: str
    step: int = 0
    writes: str = ""  # For a rule of the user's own, a digest of its source and of the new nodes.
    # Only a migrated recipe has these:
    keeps_identity: bool = False  # See leftover_identities.py.
    beyond_target: bool = False  # It stands though the model's own opset, as the target, would block it.
    by_root: bool = False  # It is on nodes that a rule wrote, and that rule may write others by now.

    @property
    def is_on_a_change(self) -> bool:
        """Only a kind of change has an arrow in its name."""
        return "→" in self.rule

    def __str__(self) -> str:
        return f"{self.action} {self.rule} at {self.root!r}" + (f" in {self.graph!r}" if self.graph else "")


Entry = OpsetEntry | MatchEntry
