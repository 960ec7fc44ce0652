"""ONNX Runtime 1.20, which many people ship. It lives in an environment of its own, where this file is the program."""

import os
import pickle
import subprocess
import sys
import venv

import numpy as np

VERSION = "1.20.1"
NEWEST_OPSET = 21


class OlderRuntime:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = python = folder / "bin" / "python"
        install = ["install", "--quiet", "--no-deps", f"onnxruntime=={VERSION}", f"numpy=={np.__version__}"]
        subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
        self._process = subprocess.Popen(
            [python, "-I", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert pickle.load(self._process.stdout) == VERSION

    def run(self, path, feeds, *, optimise):
        """The outputs for each feed, or the runtime's complaint."""
        pickle.dump((os.fspath(path), feeds, optimise), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def close(self):
        self._process.communicate()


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


def serve():
    import onnxruntime as ort

    def answer(message):
        pickle.dump(message, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    answer(ort.__version__)
    while sys.stdin.buffer.peek():
        path, feeds, optimise = pickle.load(sys.stdin.buffer)
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
            answer([session.run(None, feed) for feed in feeds])
        except Exception as error:
            answer(str(error))


if __name__ == "__main__":
    serve()
