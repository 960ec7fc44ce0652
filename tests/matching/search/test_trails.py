"""Retracing a search must give what the search gives, also at sites that differ from a known one in one detail."""

from itertools import islice
from random import Random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from explorer import Rule, Session, Tensor, op
from explorer.api.session import review_of
from explorer.graph.proto import protos
from explorer.matching.search.align import align
from explorer.matching.search.trails import Trails
from explorer.rulebook.catalog import installed
from tests.helpers import model

WITH_A_PATTERN = [rule for rule in installed() if rule.pattern and not rule.about.way_out]


def rewire(graph, node, random):
    earlier = [each.output[0] for each in graph.node[: list(graph.node).index(node)]]
    names = [*earlier, *(each.name for each in (*graph.input, *graph.initializer))]
    node.input[random.randrange(len(node.input))] = random.choice(names)


def swap(graph, node, random):
    node.input[:2] = node.input[:2][::-1]


def change_an_attribute(graph, node, random):
    for attribute in node.attribute:
        if attribute.type == attribute.INT:
            attribute.i = int(not attribute.i)


def change_a_constant(graph, node, random):
    for tensor in graph.initializer:
        if tensor.name in node.input:
            array = numpy_helper.to_array(tensor)
            other = random.choice(
                [array + array.dtype.type(1), np.resize(array, 12), array.astype(np.float16)]
            )
            tensor.CopyFrom(numpy_helper.from_array(other, tensor.name))


def put_a_node_before(graph, node, random):
    kind = random.choice([{}, {"to": onnx.TensorProto.FLOAT}, {"to": onnx.TensorProto.DOUBLE}])
    extra = helper.make_node("Cast" if kind else "Identity", [node.input[0]], ["extra"], **kind)
    node.input[0] = "extra"
    graph.node.insert(list(graph.node).index(node), extra)


def side_by_side(example, random):
    """The example, many copies that each have one detail changed, and the example again."""
    whole = onnx.compose.add_prefix(example, "first_")
    for number in range(30):
        copy = protos.copy(example)
        change = random.choice([rewire, swap, change_an_attribute, change_a_constant, put_a_node_before])
        change(copy.graph, random.choice([node for node in copy.graph.node if node.input]), random)
        whole.graph.MergeFrom(onnx.compose.add_prefix_graph(copy.graph, f"{number}_"))
    whole.graph.MergeFrom(onnx.compose.add_prefix_graph(example.graph, "last_"))
    return whole


def parts(bindings):
    return bindings.found, bindings.chosen, bindings.played, bindings.copiers, bindings.also_found


@pytest.mark.parametrize("rule", WITH_A_PATTERN, ids=lambda rule: rule.name)
def test_a_trail_gives_what_the_search_gives(rule):
    pattern, fitting = rule.pattern.piece, 0
    graph = review_of(Session(side_by_side(rule.example(), Random(rule.name)), rules=[])).graph
    trails = Trails(pattern)
    for most in (1, 4):  # The second round goes on where the first has left its trails.
        for root in [node for node in graph.nodes() if node.op in pattern.heads]:
            searched = [parts(each.bindings) for each in islice(align(pattern, root), most)]
            assert [parts(fit.bindings) for fit in islice(trails.fits(root), most)] == searched, root.label
            fitting += bool(searched)
    assert fitting >= 4


def test_long_lists_that_differ_are_told_apart():
    class AddsARamp(Rule):
        x = Tensor()
        pattern = x + list(range(9))

        def replacement(self):
            return op.Neg(self.x)

    constants = "float[9] ramp = {0, 1, 2, 3, 4, 5, 6, 7, 8}, float[9] other = {0, 1, 2, 3, 4, 5, 6, 7, 9}"
    body = "a = Add(x, ramp) b = Add(x, other) c = Add(x, ramp) y = Sum(a, b, c)"
    session = Session(model(body, "float[9] x", "float[9] y", constants), rules=[AddsARamp])
    assert [match.nodes for match in session.matches()] == [("a",), ("c",)]
