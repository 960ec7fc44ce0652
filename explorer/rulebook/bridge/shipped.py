"""An onnxscript rule as its author ships it: applied by onnxscript, without our guards."""

import sys
from types import FrameType
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript.rewriter import RewriteRuleSet

from explorer.errors import ExplorerError
from explorer.rulebook.bridge.attempts import MACHINERY
from explorer.rulebook.checks import describe_crash
from explorer.rulebook.specimens.climbing import WILL_DO


class AsShipped:
    """One rule, in its variants."""

    def __init__(self, variants: list[Any]) -> None:
        self.variants = variants

    def rewritten(self, model: onnx.ModelProto) -> onnx.ModelProto | None:
        """None if it changes nothing. Raises an ExplorerError if the rule raises."""
        theirs = ir.from_proto(onnx.ModelProto.FromString(model.SerializeToString()))
        try:
            if not RewriteRuleSet(self.variants).apply_to_model(theirs):
                return None
            return ir.to_proto(RemoveUnusedNodesPass()(theirs).model)
        except Exception as error:
            raise ExplorerError(describe_crash(error, MACHINERY)) from None

    def progress(self, model: onnx.ModelProto) -> int:
        """How far the rule's check gets, told by the calls that its code makes. It is highest if the rule applies."""
        code = getattr(self.variants[0]._condition_function, "__code__", None)
        calls = 0

        def count(frame: FrameType, event: str, _: object) -> None:
            nonlocal calls
            calls += event == "call" and frame.f_back is not None and frame.f_back.f_code is code

        earlier = sys.getprofile()
        sys.setprofile(count)
        try:
            return WILL_DO if self.rewritten(model) else calls
        except ExplorerError:
            return calls
        finally:
            sys.setprofile(earlier)
