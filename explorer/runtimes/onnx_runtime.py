"""Loading a model in ONNX Runtime. This imports little else, so that a sandbox starts quickly for it."""

from pathlib import Path
from typing import Any

from explorer.errors import brief


def open_session(model: Path | bytes, *, optimise: bool, profile: Path | None = None) -> Any:
    """With `optimise`, the session that users get by default."""
    import onnxruntime as ort  # Only the sandbox loads it.

    options = ort.SessionOptions()
    options.log_severity_level = 4
    # Threads that spin while idle would slow the other side.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # This order runs a Shape as soon as it can, so that measuring a value does not keep it in memory.
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    if profile:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile)
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def refusal(model: bytes) -> str:
    """Why a default session does not load the model; empty if it does."""
    try:
        open_session(model, optimise=True)
    except Exception as error:  # The runtime's errors share no narrower base class.
        return in_brief(error)
    return ""


def in_brief(error: Exception) -> str:
    """The runtime's message without its error code and the temporary file's name."""
    message = str(error)
    if message.startswith("[ONNXRuntimeError]"):
        message = message.split(" : ", 3)[-1]
    if message.startswith("Load model from "):
        message = message.partition(" failed:")[2]
    return brief(message, 240)
