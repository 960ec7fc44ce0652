"""Lowering a model, beside fusing the same model for opset 24. Each run is a fresh process."""

import sys
from functools import partial
from pathlib import Path

import onnx

from explorer.graph.proto import protos
from tests.benchmarks.files import run
from tests.benchmarks.measuring import in_turns, table
from tests.real.models import CACHE

TARGETS = (13, 11)
FROM_DYNAMO = {
    "Llama, dynamo": CACHE / "transformers" / "llama_dynamo.onnx",
    "Whisper, dynamo": CACHE / "transformers" / "whisper_dynamo.onnx",
}


def lowering(models, folder, turns=5):
    """Those that are at or below the targets already are left out, and so is Kokoro, whose STFT has no way out."""
    program, rows = Path(sys.executable).with_name("rewrite-explorer"), []

    def applying(path, target):
        return run(program, "apply", path, "-o", folder / "out.onnx", "--target", target)[0]

    for name, path in (models | FROM_DYNAMO).items():
        if (
            name != "Kokoro"
            and path.exists()
            and (opset := protos.opsets(onnx.load(path))[""]) > max(TARGETS)
        ):
            upward, *times = in_turns(
                *(partial(applying, path, each) for each in (24, *TARGETS)), turns=turns
            )
            rows.append(
                [name, str(opset), f"{upward:.2f} s", *(f"{t:.2f} s, {t / upward:.2f}×" for t in times)]
            )
    table(["Model", "Its opset", "`--target 24`", *(f"`--target {each}`" for each in TARGETS)], *rows)
