"""Which layers to leave in float: our budget, beside two ways to rank changes by an error of their own."""

import logging
import math
import time
from bisect import bisect_left
from importlib.util import find_spec

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, qdq_loss_debug, quantize_static

from explorer import Session
from explorer.api.session import review_of
from explorer.review.budgeting import curve
from explorer.review.checking import Request
from tests.benchmarks.measuring import table
from tests.helpers import runner
from tests.real.models import CACHE, fetch, sentences

BUDGET = 24  # Decibels.


class Once(CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def main(folder):
    logging.getLogger().setLevel(logging.ERROR)  # The quantiser gives advice.
    minilm, feed = fetch("minilm"), sentences()
    rows = compared("MiniLM, published int8", minilm, fetch("minilm_int8"), feed, "own error", by_own_error)
    statics = {"MiniLM": (minilm, feed)}
    if (path := dinov2()).exists():
        statics["DINOv2"] = (
            path,
            {"x": np.random.default_rng(0).normal(size=(2, 3, 224, 224)).astype(np.float32)},
        )
    else:
        print("\nLeft out, since exporting it needs torch and transformers: DINOv2.")
    for title, (path, feed) in statics.items():
        quantize_static(path, quantised := folder / "qdq.onnx", Once(feed))
        rows += compared(f"{title}, static QDQ", path, quantised, feed, "`qdq_loss_debug`", by_loss_debug)
    table(["Model", "Chosen by", "Time", f"Changes at {BUDGET} dB", "Saved"], *rows)


def dinov2():
    path = CACHE / "dinov2_small.onnx"
    if not path.exists() and find_spec("torch") and find_spec("transformers"):
        import torch
        import transformers

        model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
        model.register_forward_hook(lambda _, __, result: result.last_hidden_state)
        example = (torch.zeros(2, 3, 224, 224),)
        torch.onnx.export(model, example, path, input_names=["x"], opset_version=17, dynamo=False)
    return path


def compared(title, path, quantised, feed, peer, error_of):
    session, wanted = Session(path, proposal=quantised), runner(str(path))(feed)[0]
    changes, size = session.matches(), session.to_proto().ByteSize()

    def row(name, seconds):
        saved = (size - session.to_proto().ByteSize()) / 1e6
        return [
            title,
            name,
            f"{seconds:.1f} s",
            f"{len(session.decisions)} of {len(changes)}",
            f"{saved:.1f} MB",
        ]

    def falls_short(length):
        session.accept(*changes[: length + 1])
        noise = runner(session.to_proto())(feed)[0].astype(float) - wanted
        session.undo()
        return not np.linalg.norm(noise) <= np.linalg.norm(wanted) * 10 ** (-BUDGET / 20)

    start = time.perf_counter()
    errors = error_of(path, quantised, feed, changes)
    seconds = time.perf_counter() - start  # Without finding how far down its list one can go.
    changes.sort(key=errors.get)
    session.accept(*changes[: bisect_left(range(len(changes)), True, key=falls_short)])
    theirs = row(peer, seconds)

    session, start = Session(path, proposal=quantised), time.perf_counter()
    session.accept_within(BUDGET, feed)
    ours = row("`accept_within`", time.perf_counter() - start)

    review, start = review_of(Session(path, proposal=quantised)), time.perf_counter()
    points = curve(review, Request(feed)).points
    point = [point for point in points if point.snr_db >= BUDGET][-1]
    cells = [f"{len(point.matches)} of {len(changes)}", f"{(points[0].size - point.size) / 1e6:.1f} MB"]
    return [
        theirs,
        ours,
        [title, f"the curve's {len(points)} points", f"{time.perf_counter() - start:.1f} s", *cells],
    ]


def by_own_error(path, quantised, feed, changes):
    return {change: change.compare(feed, atol=1e-9).largest_error for change in changes}


def by_loss_debug(path, quantised, feed, changes):
    """It gives decibels for each weight and each activation. A change gets the lowest of those that it quantises.

    Changes without a layer's weight save nothing, and go last.
    """
    activations = []
    for model in (quantised, path):
        qdq_loss_debug.modify_model_output_intermediate_tensors(
            model, tapped := quantised.with_name("tapped.onnx")
        )
        activations.append(qdq_loss_debug.collect_activations(str(tapped), Once(feed)))
    errors = qdq_loss_debug.compute_activation_error(qdq_loss_debug.create_activation_matching(*activations))
    of_results = {name: each["qdq_err"] for name, each in errors.items()}
    of_weights = qdq_loss_debug.compute_weight_error(
        qdq_loss_debug.create_weight_matching(str(path), str(quantised))
    )
    layers = {
        node.name: min(
            [of_weights.get(name, math.inf) for name in node.input]
            + [of_results.get(name, math.inf) for name in node.output]
        )
        for node in onnx.load(path).graph.node
        if node.op_type in ("MatMul", "Conv", "Gather") and of_weights.keys() & node.input
    }
    return {
        change: -min((layers[name] for name in change.nodes if name in layers), default=-math.inf)
        for change in changes
    }
