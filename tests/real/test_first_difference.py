"""Faults in a published model are named, although the other side is fused and has other names."""

import numpy as np
import onnx
import pytest

from explorer import Session
from tests.helpers import renamed
from tests.real import alterations
from tests.real.models import fetch, sentences
from tests.real.test_proposals import optimised


@pytest.mark.parametrize(
    ("alter", "text"),
    [
        (lambda model: [], None),
        (lambda model: alterations.epsilon(model, 1e-5), "The epsilon is 1e-12 instead of 1e-05."),
        (lambda model: alterations.weight(model, 14, np.transpose), "is transposed."),
        (lambda model: alterations.weight(model, 18, alterations.one_element), "[3, 5] is"),
        (lambda model: alterations.activation(model, 2, "Relu"), "instead of Add, Relu."),
    ],
    ids=["nothing", "epsilon", "transposed", "one element", "activation"],
)
def test_the_first_altered_node_is_named(alter, text):
    original, proposal = onnx.load(fetch("minilm")), onnx.ModelProto.FromString(optimised("minilm"))
    altered = alter(original)
    inner = [
        name for node in proposal.graph.node for name in node.output if name != proposal.graph.output[0].name
    ]
    proposal = renamed(proposal, {name: f"t{i}" for i, name in enumerate(inner) if name})
    del proposal.graph.value_info[:]
    found = Session(original, proposal=proposal).trace(sentences()).first_difference
    assert (altered[0].name in found.nodes and text in found.text) if altered else found is None, found
