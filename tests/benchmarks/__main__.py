"""Speed and memory as ratios beside peers, in one run. docs/performance.md has the method and the figures.

python -m tests.benchmarks [speed] [first] [opening] [steps] [why] [growth] [slim] [verify] [memory] [proposal]
    [lowering] [browser] [runtime] [budgets]
"""

import os
import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from tests.benchmarks import budgets, files, finding, growing, lowering, runtime, screens
from tests.benchmarks.corpus import corpus
from tests.helpers import chain

CHAINS = (1_000, 10_000, 100_000)


def main(parts):
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["JUPYTER_DATA_DIR"] = name
        models, chains = corpus(), {f"{size:,}": folder / f"{size}.onnx" for size in CHAINS}
        for size, path in zip(CHAINS, chains.values(), strict=True):
            onnx.save(chain(size), path)

        def some(*titles):
            return {title: models[title] for title in titles if title in models}

        large, kokoro = some("MiniLM", "Kokoro", "Piper"), models["Kokoro"]
        work = {
            "speed": lambda: finding.speed(large, chains),
            "first": lambda: finding.first_run(chains["10,000"]),
            "opening": lambda: screens.opening(large | chains),
            "steps": lambda: screens.steps(chains),
            "why": lambda: finding.why_not(kokoro),
            "growth": growing.growth,
            "slim": lambda: files.slim(models, folder),
            "verify": lambda: files.verify(models, folder),
            "memory": lambda: files.memory(kokoro, folder / "out.onnx"),
            "proposal": lambda: files.proposal(kokoro, folder / "out.onnx"),
            "lowering": lambda: lowering.lowering(models, folder),
            "browser": lambda: screens.key_to_paint(some("Kokoro", "Llama"), folder),
            "runtime": runtime.main,
            "budgets": lambda: budgets.main(folder),
        }
        for part in parts or work:
            work[part]()
            sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
