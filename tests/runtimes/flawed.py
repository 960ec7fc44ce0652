"""A runtime of someone else's, as an entry point names it. It is ONNX Runtime with a fault of each kind."""

import os
import time
from pathlib import Path

from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Missing, Mode, Refused


class Flawed:
    name = "Flawed"
    package = "onnxruntime"
    modes = (Mode.DEFAULT_SESSION,)

    def __init__(self):
        self.release, self.log, self.driver = "1.0", os.devnull, __file__

    def version(self):
        return self.release

    def load(self, file, mode, *, profile=False):
        data = file.read_bytes()

        def has(*ops):
            return all(
                b'"' + bytes([len(op)]) + op.encode() in data for op in ops
            )  # As protobuf writes op_type.

        with Path(self.log).open("a") as log:
            log.write(".")
        if not Path(self.driver).exists():
            raise Refused("no driver")
        if has("Mish"):
            raise Missing("no Mish")
        if has("LayerNormalization"):
            os.abort()
        if has("Gelu", "Floor"):
            time.sleep(600)
        if has("Gelu", "Sin", "Cos"):
            raise Refused("too much at once")
        if has("Split") and b"num_outputs" in data:
            raise Refused("no num_outputs")
        if has("Celu"):
            (file := file.with_suffix(".flawed")).write_bytes(data.replace(b"\x04Celu", b"\x04Relu"))
        loaded = ONNX_RUNTIME.load(file, Mode.OPTIMISER_OFF, profile=profile)
        if has("HardSwish"):
            run = loaded.run
            loaded.run = lambda outputs, feed: [2 * each for each in run(outputs, feed)]
        if has("Softsign", "Abs"):  # As the system does when memory runs out.
            loaded.run = lambda outputs, feed: os.kill(os.getpid(), 9)
        if has("Sign"):
            run = loaded.run
            loaded.run = lambda outputs, feed: (
                run(outputs, feed) if len(next(iter(feed.values()))) == 1 else os.abort()
            )
        return loaded

    def kernels(self):
        return []


FLAWED = Flawed()
