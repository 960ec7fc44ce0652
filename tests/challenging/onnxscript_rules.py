"""The rules that onnxscript ships, and a check of a counterexample that uses none of our code.

`python -m tests.challenging.onnxscript_rules` challenges them all, and confirms each counterexample.
"""

from collections import defaultdict

import numpy as np
import onnx
import onnxruntime
import onnxscript
from onnxscript.rewriter import RewriteRuleSet, rewrite
from onnxscript.rewriter.rules import common
from onnxscript.rewriter.rules.fusion import _gqa, _layer_norm, _rms_normalization, _rotary_embedding

from explorer import challenge
from explorer.rulebook.catalog import catalog_of

SECONDS = 1
COMMON = catalog_of([common, common.fuse_hardswish_rules()])
ALL = COMMON.extended([_gqa, _layer_norm, _rms_normalization, _rotary_embedding])


def outputs_of(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def is_confirmed(variants, model, inputs):
    """Whether onnxscript raises on a valid model that runs, or makes one that is invalid or gives something else."""
    onnx.checker.check_model(model, full_check=True)
    expected = outputs_of(model, inputs)
    try:
        result = rewrite(model, RewriteRuleSet(variants))
        onnx.checker.check_model(result, full_check=True)
        actual = outputs_of(result, inputs)
    except Exception as error:
        return "NOT_IMPLEMENTED" not in str(error)  # A kernel that the runtime lacks is not the rule's fault.
    return any(
        (a.dtype, a.shape) != (b.dtype, b.shape) or not np.allclose(a, b, rtol=1e-4, atol=0, equal_nan=True)
        for a, b in zip(expected, actual, strict=True)
    )


def confirms(outcome):
    found = outcome.counterexample
    return is_confirmed(ALL.by_name[outcome.rule].shipped.variants, found.to_proto(), found.inputs)


if __name__ == "__main__":
    print("onnxscript", onnxscript.__version__, "and ONNX Runtime", onnxruntime.__version__)
    verdicts = defaultdict(list)
    for each in ALL:
        (outcome,) = challenge(ALL.with_rules([each]), seconds=SECONDS)
        verdicts[outcome.verdict, each.name in COMMON.by_name].append(each.name)
        check = "" if not outcome.counterexample else "confirmed" if confirms(outcome) else "NOT CONFIRMED"
        print(f"[{outcome.seconds:.1f} s] {check} {outcome}", flush=True)
    for (verdict, is_common), names in verdicts.items():
        print(len(names), "common" if is_common else "fusion", verdict)
