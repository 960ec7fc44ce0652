"""Replacing calls of local functions by their bodies.

onnx's inliner gives the new values their names. On its own it confuses overloads, forgets the defaults of
attributes, and stops at a function whose opset is not the model's. So it only sees functions without these.
"""

from collections.abc import Collection

import onnx
import onnx.inliner

from explorer.errors import ExplorerError, brief
from explorer.graph.proto import protos


def inlined(model: onnx.ModelProto, chosen: Collection[protos.FunctionKey] | None = None) -> onnx.ModelProto:
    """A copy without the `chosen` functions, by default without any.

    A function that forwards an attribute to a chosen one has to be chosen too.
    """
    functions = protos.functions(model)
    variants = _Variants({key: functions[key] for key in (functions if chosen is None else chosen)})
    model = protos.copy(model)
    protos.remove(model.functions, lambda f: (f.domain, f.name, f.overload) in variants.originals)
    variants.redirect_calls(model.graph, *model.functions)
    if not variants.made:
        return model
    _share_opsets(model, variants.made.values())
    model.functions.extend(variants.made.values())
    try:
        return onnx.inliner.inline_selected_functions(
            model, [(function.domain, function.name) for function in variants.made.values()]
        )
    except Exception as error:  # The inliner's C++ errors arrive as many unrelated types.
        raise ExplorerError(
            f"onnx cannot inline the model's functions ({brief(error)}); mend them."
        ) from None


class _Variants:
    """A copy of a function, under a name of its own, for each set of attributes that it is called with."""

    def __init__(self, originals: dict[protos.FunctionKey, onnx.FunctionProto]) -> None:
        self.originals = originals
        self.made: dict[tuple[protos.FunctionKey, frozenset[str]], onnx.FunctionProto] = {}

    def redirect_calls(self, *bodies: protos.Body) -> None:
        for call in protos.nodes(*bodies):
            if function := self.originals.get(protos.callee(call)):
                given = {attribute.name for attribute in call.attribute}
                call.attribute.extend(a for a in function.attribute_proto if a.name not in given)
                call.op_type = self._variant_for(call).name
                call.ClearField("overload")

    def _variant_for(self, call: onnx.NodeProto) -> onnx.FunctionProto:
        given = frozenset(attribute.name for attribute in call.attribute)
        key = protos.callee(call), given
        if key not in self.made:
            self.made[key] = variant = protos.copy(self.originals[protos.callee(call)])
            variant.name += f" {len(self.made)}"
            variant.ClearField("overload")
            # An attribute that nobody gave is not forwarded, so the default of the next function applies.
            for node in protos.nodes(variant):
                protos.remove(
                    node.attribute, lambda a: bool(a.ref_attr_name) and a.ref_attr_name not in given
                )
            self.redirect_calls(variant)
        return self.made[key]


def _share_opsets(model: onnx.ModelProto, variants: Collection[onnx.FunctionProto]) -> None:
    """A body moves into its caller, with the domains that it needs.

    ONNX allows a function another opset than its model's only where its operators are the same in both.
    """
    needed = {domain: opset for function in variants for domain, opset in protos.opsets(function).items()}
    opsets = needed | protos.opsets(model)
    owners: list[onnx.ModelProto | onnx.FunctionProto] = [model, *model.functions]
    for owner in owners:
        missing = [domain for domain in needed if domain not in protos.opsets(owner)]
        owner.opset_import.extend(onnx.helper.make_opsetid(domain, opsets[domain]) for domain in missing)
    for function in variants:
        del function.opset_import[:]
