"""ONNX Runtime. This imports little else, so that a sandbox starts quickly for it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from explorer.runtimes.ort_sessions import CPU, OrtSession, open_session, session_options
from explorer.runtimes.runtime import Kernel, Mode, Refused, Runtime


@dataclass(unsafe_hash=True)
class OnnxRuntime:
    """What another provider cannot run falls to the CPU's, as it does for its users."""

    provider: str = CPU
    name = "ONNX Runtime"
    package = "onnxruntime"
    modes: tuple[Mode, ...] = (Mode.OPTIMISER_OFF, Mode.DEFAULT_SESSION)

    def version(self) -> str:
        import onnxruntime as ort

        if self.provider not in (available := ort.get_available_providers()):
            raise Refused(f"it has no {self.provider}, only {' and '.join(available)}")
        return str(ort.__version__) + ("" if self.provider == CPU else f" on {self.provider}")

    def load(self, file: Path, mode: Mode, *, profile: bool = False) -> OrtSession:
        options = session_options(mode)
        if profile:
            options.enable_profiling = True
            options.profile_file_prefix = str(file.with_suffix(""))
        return OrtSession(open_session(file, options, self.provider), is_profiling=profile)

    def kernels(self) -> Iterable[Kernel]:
        """Where asking for the list may crash, the kernels are tried. That takes onnx, which a guest may lack."""
        from explorer.runtimes.ort_kernels import is_for_cpus, listed

        if is_for_cpus() or self.provider != CPU or not find_spec("onnx"):
            return listed(self.provider)
        from explorer.runtimes.ort_tried_kernels import tried

        return tried()


ONNX_RUNTIME: Runtime = OnnxRuntime()


def rehearse() -> None:
    """Load the tiny model that it ships with. Its first session also sets up its operators and kernels."""
    from onnxruntime.datasets import get_example

    ONNX_RUNTIME.load(Path(get_example("mul_1.onnx")), Mode.DEFAULT_SESSION)


def broadcasts_in_norms(newest_opset: int) -> bool:
    """Whether it computes a norm rightly whose scale broadcasts. It does since 1.24, the first to load opset 24."""
    return newest_opset >= 24
