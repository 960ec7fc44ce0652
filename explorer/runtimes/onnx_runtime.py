"""ONNX Runtime on the CPU. This imports little else, so that a sandbox starts quickly for it."""

from collections.abc import Iterable
from pathlib import Path

from explorer.runtimes.ort_sessions import OrtSession, open_session, session_options
from explorer.runtimes.runtime import Kernel, Mode, Runtime


class _OnnxRuntime:
    name = "ONNX Runtime"
    package = "onnxruntime"
    modes: tuple[Mode, ...] = (Mode.OPTIMISER_OFF, Mode.DEFAULT_SESSION)

    def load(self, file: Path, mode: Mode, *, profile: bool = False) -> OrtSession:
        options = session_options(mode)
        if profile:
            options.enable_profiling = True
            options.profile_file_prefix = str(file.with_suffix(""))
        return OrtSession(open_session(file, options), is_profiling=profile)

    def kernels(self) -> Iterable[Kernel]:
        from explorer.runtimes.ort_kernels import cpu_kernels

        return cpu_kernels()


ONNX_RUNTIME: Runtime = _OnnxRuntime()


def broadcasts_in_norms(newest_opset: int) -> bool:
    """Whether it computes a norm rightly whose scale broadcasts. It does since 1.24, the first to load opset 24."""
    return newest_opset >= 24
