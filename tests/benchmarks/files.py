"""Whole runs from file to file, each a fresh process."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir

from explorer import Session
from explorer.api.session import review_of
from explorer.graph.proto import protos
from explorer.review.checking import compare_many
from tests.benchmarks.measuring import in_turns, ms, seconds, table
from tests.benchmarks.screens import opened

MOST_SECONDS, MOST_BYTES = 600, 16 * 2**30
SLOW_TO_SLIM = ("Kokoro", "Piper", "SmolLM2")
VERIFIED = ("MiniLM", "OCR recogniser", "UNet", "Llama")
PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"


def run(*command):
    """Its seconds, and what it printed."""
    start = time.perf_counter()
    # A `preexec_fn` would make this large process fork, and add that time to both sides.
    done = subprocess.run(
        list(map(str, ["prlimit", f"--data={MOST_BYTES}", *command])),
        capture_output=True,
        check=True,
        timeout=MOST_SECONDS,
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
    )
    return time.perf_counter() - start, done.stdout


def python(code):
    return run(sys.executable, "-c", code)


def slimming(path, out):
    return f"import onnxslim; onnxslim.slim({str(path)!r}, {str(out)!r})"


def nodes_in(path):
    """Without Constants, which some tools turn into initializers."""
    model = onnx.load(path, load_external_data=False)
    return f"{sum(node.op_type != 'Constant' for node in protos.nodes(model.graph, *model.functions)):,}"


def verify(models, folder):
    """Our rewrite with its check, against onnxslim without any."""
    program, out, rows = Path(sys.executable).with_name("rewrite-explorer"), folder / "out.onnx", []
    for name in filter(models.__contains__, VERIFIED):
        path = models[name]
        our_time, their_time = in_turns(
            lambda path=path: run(program, "apply", path, "-o", out, "--target", 24, "--verify")[0],
            lambda path=path: python(slimming(path, out))[0],
            turns=11,
        )
        rows.append([name, f"{our_time:.2f} s", f"{their_time:.2f} s", f"{their_time / our_time:.1f}×"])
    table(["Model", "Explorer, with `--verify`", "onnxslim, unchecked", "Faster by"], *rows)


def slim(models, folder):
    ours, slimmed, scripted = (folder / f"{name}.onnx" for name in ("ours", "slimmed", "scripted"))
    program, rows = Path(sys.executable).with_name("rewrite-explorer"), []
    for name, path in models.items():
        our_time, their_time = in_turns(
            lambda path=path: run(program, "apply", path, "-o", ours, "--target", 24)[0],
            lambda path=path: python(slimming(path, slimmed))[0],
            turns=3 if name in SLOW_TO_SLIM else 11,
        )
        optimised = f"onnxscript.optimizer.optimize(onnx.load({str(path)!r}))"
        python(f"import onnx, onnxscript.optimizer; onnx.save({optimised}, {str(scripted)!r})")
        times = [f"{our_time:.2f} s", f"{their_time:.2f} s", f"{their_time / our_time:.1f}×"]
        rows.append([name, *times, *map(nodes_in, (path, ours, slimmed, scripted))])
    table(
        ["Model", "Explorer", "onnxslim", "Faster by", "Nodes", "Ours", "onnxslim's", "onnxscript's"], *rows
    )


def memory(path, out):
    paths = repr(str(path)), repr(str(out))
    applying = "from explorer import Session; s = Session({}, target=24); s.accept_all(); s.export({})"
    copying = "import onnx_ir as ir; ir.save(ir.load({}), {})"
    ours, theirs = (int(python(f"{code.format(*paths)}\n{PEAK}")[1]) >> 10 for code in (applying, copying))
    print(f"\nPeak memory on Kokoro: {ours} MB, {ours / theirs:.2f}× onnx-ir's {theirs} MB.")


def proposal(path, out):
    theirs, _ = python(slimming(path, out))
    load, first = in_turns(
        partial(seconds, lambda _: (ir.load(path), ir.load(out))),
        partial(seconds, lambda _: opened(path, proposal=out).close()),
    )
    session = Session(path, proposal=out)
    review = review_of(session)
    verdicts = seconds(lambda _: compare_many(review, review.in_state(None, "ready")))
    print(
        f"\nKokoro against onnxslim, {len(session.matches())} changes: the first is drawn after {ms(first)}, "
        f"{first / load:.1f}× the {ms(load)} in which onnx-ir loads both. All verdicts take {verdicts:.1f} s, "
        f"{verdicts / theirs:.2f}× onnxslim's {theirs:.1f} s."
    )
