"""ONNX Runtime 1.20, which many people ship. It lives in an environment of its own."""

import subprocess
import sys
import venv

import numpy as np

from tests.plain_runtimes import PlainRuntime

VERSION = "1.20.1"
NEWEST_OPSET = 21


def installed_in(folder):
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    install = ["install", "--quiet", "--no-deps", f"onnxruntime=={VERSION}", f"numpy=={np.__version__}"]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    ask = [python, "-I", "-c", "import onnxruntime; print(onnxruntime.__version__)"]
    assert subprocess.check_output(ask, text=True).strip() == VERSION
    return PlainRuntime("onnxruntime", python)


def faults(runtime, source, export, feeds, expected, difference):
    """What is wrong with the export, in each kind of session in which the source is right. None if there is none."""

    def fault(path, optimise):
        results = runtime.run(path, feeds, optimise=optimise)
        if isinstance(results, str):
            return results
        pairs = (
            pair for outputs in zip(expected, results, strict=True) for pair in zip(*outputs, strict=True)
        )
        return next(filter(None, (difference(want, got) for want, got in pairs)), None)

    sessions = [optimise for optimise in (False, True) if not fault(source, optimise)]
    return list(filter(None, (fault(export, optimise) for optimise in sessions))) if sessions else None
