"""Telling whether a decision that is made again writes what the user accepted."""

from hashlib import blake2b

import onnx

from explorer.graph.proto import protos
from explorer.review.decisions.working_model import Decision


def of_all_it_wrote(accepted: Decision) -> str:
    """Within one review, where the weights are the same, a new weight's data counts too."""
    assert accepted.edit
    return accepted.edit.graph.weights.digest_of(_new_nodes(accepted))


def for_a_recipe(accepted: Decision) -> str:
    """The data of a large new weight is not worked out, so the rule's source stands in for it."""
    assert accepted.match
    written = _new_nodes(accepted)
    for tensor in protos.tensors(written):
        del tensor.external_data[:]  # A stand-in's number means nothing.
    source = " ".join(accepted.match.proposer.about.source.split())
    return blake2b(source.encode() + written.SerializeToString(), digest_size=4).hexdigest()


def _new_nodes(accepted: Decision) -> onnx.ModelProto:
    assert accepted.edit
    return onnx.ModelProto(graph=onnx.GraphProto(node=[node.proto for node in accepted.edit.definitions]))
