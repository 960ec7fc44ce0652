"""The way out that needs no rule: a node becomes its function body."""

from collections.abc import Iterator
from functools import cache

import onnx

from explorer.graph.calls import called_scope, refers_to_attributes
from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import UNNAMED, TensorType, is_float, numpy_dtype
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.footing import Footing
from explorer.matching.authoring.holes import Tensor
from explorer.matching.authoring.language import op, piece_of
from explorer.matching.build import Builder
from explorer.matching.patterns.pieces import Choice, Piece
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.site import Site
from explorer.rulebook.bodies import lookup
from explorer.rulebook.bodies.body_nodes import write_body
from explorer.rulebook.bodies.flaws import flaw_of_the_body
from explorer.rulebook.checks import BUILDS, Assessment, State
from explorer.rulebook.guards import Objection
from explorer.rulebook.lookout import Disturbance, Lookout
from explorer.rulebook.pattern_rules import Definition, PatternProposer
from explorer.rulebook.proposer import About

_CAN_STAND_IN = "the function body can stand for the node"
_FOOTINGS = (Footing.NOT_EMPTY, Footing.DECLARED, Footing.SYMBOLIC)  # Only types and ranks rest on these.


class WithABody(Choice):
    """The pattern of any node that has a function body. Its one option is not matched: it only makes example models."""


@cache
def body_proposer(formulas: tuple[str, ...]) -> PatternProposer:
    """It gives way to the rules of these names, which were written for their operators."""
    about = About(
        name="function_body",
        family="lowering",
        title="Replace a node by its function body",
        summary="ONNX defines many operators by a function of simpler ones, and a model may define its own. "
        "The function's body can stand in the node's place.",
        remarks=(
            "What does nothing at the site, or is known before a run, is left out of the body. "
            "On an infinite input it gives what ONNX defines, where a runtime's own kernel may give something else.",
        ),
        yields_to=formulas,
        needs="The rule needs an operator that ONNX defines by a function body, or a call of a local function.",
        way_out=True,
    )
    return BodyProposer(
        about, Definition(WithABody([_examples()]), (), (), 1, lambda site: None, Footing.SYMBOLIC)
    )


def _examples() -> Piece:
    """The first is the example model, and a challenge starts from all of them."""
    x, y, z = Tensor(), Tensor(), Tensor()
    heads = [Tensor(example=(2, 3, 4, 8)) for _ in "qkv"]
    unary = (
        op.Celu | op.Clip | op.Gelu | op.HardSigmoid | op.LeakyRelu | op.Mish | op.ReduceL1
        | op.ReduceL2 | op.ReduceSumSquare | op.Relu | op.Softmax | op.Softsign | op.Swish
    )  # fmt: skip
    binary = op.CastLike | op.GreaterOrEqual | op.LessOrEqual | op.PRelu | op.RMSNormalization
    return piece_of(
        op.HardSwish(x)
        | unary(x, ...)
        | binary(x, y, ...)
        | op.RotaryEmbedding(x, y, z, ...)
        | op.Attention(*heads, ...)
    )


class BodyProposer(PatternProposer):
    """A site is one node, and needs no search."""

    def __init__(self, about: About, definition: Definition) -> None:
        super().__init__(about, definition)
        self.pattern = None
        self.lookout = Lookout(
            _with_bodies_near,
            likely_roots=lambda nodes: list(filter(lookup.has_a_body, nodes)),
            needs_first_output=False,
        )

    def assess(self, root: Node) -> Assessment | None:
        if not (root.first_output_name and lookup.has_a_body(root)):
            return None
        for footing in _FOOTINGS:
            site = Site(root, (root,), footing=footing)
            site.is_computed_as_is = True
            assessment = Assessment(site)
            if assessment.run(_CAN_STAND_IN, _can_stand_in, root) and assessment.run(
                BUILDS, _build, assessment
            ):
                assessment.results.pop()
            if assessment.state is State.READY or assessment.failed:
                break
        return assessment


def _with_bodies_near(disturbance: Disturbance) -> Iterator[Node]:
    return filter(lookup.has_a_body, disturbance.changed)


def _can_stand_in(node: Node) -> bool:
    if flaw := flaw_of_the_body(node):
        raise Objection(flaw)
    if node.bodies:
        raise Objection("a match cannot bring a subgraph")
    if refers_to_attributes(node):
        raise Objection(f"each caller of {node.scope} gives its own attributes")
    return True


def _build(assessment: Assessment) -> bool:
    site = assessment.site
    root = site.root
    assessment.watched_values += root.outputs[1:]
    builder = Builder(root.scope, root.scope.opset, site.type_of)
    if scope := called_scope(root):
        assessment.watched += tuple(scope.nodes)
        results = write_body(builder, root, lookup.local_function(scope))
        builder.doubt = None  # This body is the same for every type.
    else:
        results = write_body(builder, root, _standard_function(site))
        if any(_is_double(site, result) for result in results.values()) and any(
            _narrows_a_double(site, node) for node in builder.nodes
        ):
            raise Objection("ONNX's body would calculate these doubles in a narrower type")
    assessment.guard(builder, results)
    return True


def _standard_function(site: Site) -> onnx.FunctionProto:
    root = site.root
    types = [_certain_type(site, value) if value else None for value in root.inputs]
    try:
        return lookup.standard_function(root, types)
    except Objection:
        for value, known in zip(root.inputs, types, strict=True):
            if value and known and known.shape is None:  # That may be all that it lacks.
                raise site.doubt(f"the rank of {value.name} is not known") from None
        raise


def _is_double(site: Site, value: Value | None) -> bool:
    return value is not None and site.type_of(value).dtype == onnx.TensorProto.DOUBLE


def _narrows_a_double(site: Site, node: Node) -> bool:
    to = node.attribute("to") if node.op == "Cast" else None
    return to is not None and is_float(numpy_dtype(to.i)) and _is_double(site, node.inputs[0])


def _certain_type(site: Site, value: Value) -> TensorType:
    """A body may be written for the sizes that it is told, so it is told only those that hold in every run."""
    MatchedValue(site, value).dtype()  # Raises Unknown.
    dtype, guessed = site.type_of(value)
    sizes = fact_of(value).shape
    if sizes is None:
        return TensorType(dtype, None if guessed is None else (UNNAMED,) * len(guessed))
    return TensorType(dtype, tuple([size if isinstance(size, int) else UNNAMED for size in sizes]))
