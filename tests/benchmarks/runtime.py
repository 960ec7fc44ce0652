"""What `--target onnxruntime` buys in a default session, in all and for each family alone.

    python -m tests.benchmarks.runtime [MODEL.onnx...]

Without a path it takes the published models. Times are the process's CPU time with one thread, and the sessions take
turns, so that other work on the machine hits all alike. A second session of the original shows what is only noise.
"""

import sys
import time
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime as ort

from explorer import Session
from tests.real import models
from tests.real.padded import feed_for, operators

PUBLISHED = ("minilm", "kokoro", "piper", "ppocr_cls", "ppocr_rec")
BATCH, LENGTH, PAST = 2, 64, 16  # For a model that reads text.
SECONDS_PER_SESSION, FEWEST_ROUNDS = 0.5, 5
ORIGINAL, AGAIN, ALL = "original", "original again", "all"


def variants(path):
    """The model as it is, with everything that the target takes, and with each family that has a match alone."""
    original = onnx.load(path)
    yield ORIGINAL, original
    yield AGAIN, original
    session = Session(path, target="onnxruntime")
    session.accept_all()
    yield ALL, session.to_proto()
    used = {decision.match.rule for decision in session.decisions if decision.match}
    for family in dict.fromkeys(rule.family for rule in session.rules if rule.name in used):
        alone = Session(path, [f"family:{family}"], target="onnxruntime")
        if alone.accept_all():
            yield family, alone.to_proto()


def default_session(model, folder):
    """Also the number of nodes that are left after the runtime's own optimiser."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session, operators(onnx.load(options.optimized_model_filepath)).total()


def inputs_for(name, model):
    declared = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
    if name in models.INPUTS and "attention_mask" not in declared:
        given = models.INPUTS[name].items()
        return {
            key: np.asarray(data, onnx.helper.tensor_dtype_to_np_dtype(declared[key])) for key, data in given
        }
    return feed_for(model, BATCH, LENGTH, PAST, "right")


def cpu_seconds(session, feed, runs):
    start = time.process_time()
    for _ in range(runs):
        session.run(None, feed)
    return (time.process_time() - start) / runs


def race(sessions, feed):
    """For each session, the time of one run in each round."""
    for session in sessions.values():
        session.run(None, feed)
    once = cpu_seconds(sessions[ORIGINAL], feed, 1)
    runs = max(1, round(0.01 / once))
    times, random = {name: [] for name in sessions}, Random(0)
    for _ in range(max(FEWEST_ROUNDS, round(SECONDS_PER_SESSION / (runs * once)))):
        for name in random.sample(list(sessions), len(sessions)):
            times[name].append(cpu_seconds(sessions[name], feed, runs))
    return times


def measure(name, path):
    """A row for each variant: the nodes that run, and the time as a share of the original's."""
    sessions, nodes = {}, {}
    with TemporaryDirectory() as folder:
        for variant, model in variants(path):
            if variant == ORIGINAL:
                feed = inputs_for(name, model)
            sessions[variant], nodes[variant] = default_session(model, folder)
    times = race(sessions, feed)
    yield [name, ORIGINAL, str(nodes[ORIGINAL]), f"{median(times[ORIGINAL]) * 1e3:.2f} ms"]
    for variant in list(sessions)[1:]:
        share = median(new / old for new, old in zip(times[variant], times[ORIGINAL], strict=True))
        yield ["", variant, str(nodes[variant]), f"{share:.0%}"]


def main(paths=()):
    named = {Path(path).stem: path for path in paths} or {name: models.fetch(name) for name in PUBLISHED}
    print("\n| Model | Rules | Executed nodes | Time |\n| --- | --- | --- | --- |")
    for name, path in named.items():
        for row in measure(name, path):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
