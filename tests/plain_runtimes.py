"""Runtimes as their users call them, with none of the explorer's code. This file is also their process."""

import os
import pickle
import subprocess
import sys


class PlainRuntime:
    """A crash is one more complaint."""

    def __init__(self, name, python=sys.executable):
        self._name, self.python, self._process = name, python, None

    def run(self, path, feeds, *, optimise):
        """The outputs for each feed, or the runtime's complaint."""
        if not optimise and self._name != "onnxruntime":
            return "it always optimises"
        self._process = self._process or subprocess.Popen(
            [self.python, "-I", __file__, self._name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"RUST_BACKTRACE": "0"},
        )
        pickle.dump((os.fspath(path), feeds, optimise), self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            self.close()
            return "it crashed"

    def close(self):
        if self._process:
            self._process.communicate()
        self._process = None


def in_onnxruntime(path, feeds, optimise):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    return [session.run(None, feed) for feed in feeds]


def in_openvino(path, feeds, _):
    sys.modules["openvino_telemetry"] = None
    import openvino

    compiled = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return [[results[port] for port in compiled.outputs] for results in map(compiled, feeds)]


def in_tract(path, feeds, _):
    import tract

    def run(feed, *, gives_facts):
        model = tract.onnx().load(path)
        inputs = [feed[model.input_name(i)] for i in range(model.input_count())]
        for i in range(model.output_count() if gives_facts else 0):
            model.set_output_fact(i, None)
        for i, array in enumerate(inputs if gives_facts else ()):
            dtype = "bool" if array.dtype == bool else f"{array.dtype.kind}{array.itemsize * 8}"
            model.set_input_fact(i, ",".join([*map(str, array.shape), dtype]))
        results = model.into_model().into_runnable().run(inputs)
        return [
            (each.convert_to(tract.DatumType.I64) if "TDim" in str(each) else each).to_numpy()
            for each in results
        ]

    try:
        return [run(feed, gives_facts=True) for feed in feeds]
    except tract.TractError:
        return [run(feed, gives_facts=False) for feed in feeds]


def serve(run):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():
        try:
            answer = run(*pickle.load(sys.stdin.buffer))
        except Exception as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve({"onnxruntime": in_onnxruntime, "openvino": in_openvino, "tract": in_tract}[sys.argv[1]])
