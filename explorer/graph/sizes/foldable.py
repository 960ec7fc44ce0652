"""The nodes whose result can be worked out before the model runs, and stored in their place."""

from collections.abc import Sequence

from explorer.errors import ExplorerError, brief
from explorer.graph.constants import constant_of
from explorer.graph.evaluation import contents
from explorer.graph.evaluation.facts import is_plain_node
from explorer.graph.evaluation.on_constants import result_of
from explorer.graph.graph import Node
from explorer.graph.proto import protos
from explorer.graph.sizes.derivation import proved_content
from explorer.graph.storage.constant_data import Constant

# An Identity is removed rather than folded, since folding it would copy a weight.
OPERATORS = contents.OPERATORS - {"Identity"}


def is_on_constants(node: Node) -> bool:
    """Whether this is an operator that can be worked out, and all that it reads is constant."""
    if node.op not in OPERATORS or node.op in protos.MEASURING:
        return False
    # Rewrites go in graph order, so the last is the last to become constant.
    for value in reversed(node.inputs):
        if value and not constant_of(value):
            return False
    return is_plain_node(node)


def has_known_sizes(node: Node) -> bool:
    """Whether its result comes from shapes, and is the same numbers in every run."""
    if node.op not in OPERATORS:
        return False
    content = proved_content(node.outputs[0])
    return content is not None and content.dtype != object and not is_on_constants(node)


def folded(node: Node, constants: Sequence[Constant | None]) -> Constant:
    """The result to store for a node with these inputs. Raises ExplorerError if there is none."""
    try:
        return result_of(node, constants, to_store=True)
    except contents.FAILURES as error:
        raise ExplorerError(brief(error)) from None
