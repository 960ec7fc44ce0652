"""One comparison, from choosing inputs to the verdict. This is what the sandbox process runs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from explorer.errors import brief
from explorer.evidence.comparison import AGREES, DIFFERS, NOT_RUN, Comparison, Mismatch, Tolerance
from explorer.evidence.inputs import SCALES, Feed, NotRun, Sampler, required, with_specials
from explorer.graph.cut import MAX_ELEMENTS

MAX_MODEL_ELEMENTS = 2**28


@dataclass(frozen=True)
class Side:
    path: Path
    skeleton: onnx.ModelProto


@dataclass(frozen=True)
class Experiment:
    before: Side
    after: Side
    given: list[Feed] | None
    tolerance: Tolerance
    is_site: bool

    def run(self) -> Comparison:
        try:
            return _Run(self).verdict()
        except NotRun as reason:
            return Comparison(NOT_RUN, str(reason))


def _only_overflows(feed: Feed, mismatch: Mismatch) -> bool:
    """As log(exp(x) + 1) does where Softplus does not."""
    if mismatch.before is None or mismatch.after is None or mismatch.before.dtype.kind != "f":
        return False
    is_finite = all(np.isfinite(array).all() for array in feed.values() if array.dtype.kind == "f")
    before, after = (array.ravel()[mismatch.elements] for array in (mismatch.before, mismatch.after))
    return bool(is_finite and np.isinf(before).all() and np.isfinite(after).all())


class _Run:
    def __init__(self, experiment: Experiment) -> None:
        from explorer.evidence.runtime import Runner  # Only the sandbox needs ONNX Runtime.

        self.experiment = experiment
        self.tolerance = replace(experiment.tolerance, nodes=len(experiment.before.skeleton.graph.node))
        self.seen: list[tuple[Feed, list[Any]]] = []  # The trials that count, with the original's outputs.
        self.notes: dict[str, None] = {}
        limit = MAX_ELEMENTS if experiment.is_site else MAX_MODEL_ELEMENTS
        self.sampler = Sampler(experiment.before.skeleton, limit, experiment.is_site)
        shapes = next(self.sampler.choices((experiment.given or [{}])[0]))
        Sampler(experiment.after.skeleton, limit, experiment.is_site).refuse_huge(shapes)
        self.before = Runner(experiment.before.path, experiment.before.skeleton, "original")
        self.after = Runner(experiment.after.path, experiment.after.skeleton, "rewritten model")

    def verdict(self) -> Comparison:
        if difference := self.difference_unrun():
            return Comparison(DIFFERS, difference)
        largest, amplified = 0.0, list[float]()
        for feed, expected in self.trials():
            try:
                actual = dict(zip(self.after.names, self.after(feed), strict=True))
            except Exception as error:
                if self.after.is_reference:
                    raise NotRun(f"onnx's reference cannot run the rewrite ({brief(error, 200)})") from None
                return Comparison(DIFFERS, f"the rewritten model fails ({brief(error, 200)})", inputs=feed)
            size, name, mismatch = self.measure(expected, [actual[name] for name in self.before.names])
            if mismatch and self.seen and not self.experiment.given and _only_overflows(feed, mismatch):
                self.notes["On wide inputs the original overflows to infinity, and the rewrite does not."] = (
                    None
                )
            elif mismatch and self.is_within_noise(feed, expected, size):
                self.notes["Inputs on which the original amplifies rounding were left out."] = None
                amplified.append(size)
            else:
                largest = max(largest, size)
                self.seen.append((feed, expected))
                if mismatch:
                    reason, before, after, elements = mismatch
                    where = Comparison(DIFFERS, f"{name} {reason}", largest, inputs=feed, output=name)
                    return self.completed(replace(where, before=before, after=after, elements=elements))
        if len(amplified) >= len(self.seen):
            raise NotRun(
                f"inconclusive: the outputs differ by {max(amplified):.2g}, but one rounding step in these inputs "
                "moves the original as much; give realistic inputs, or go by each match's evidence"
            )
        self.notes.update(dict.fromkeys([] if self.experiment.is_site else self.caveats()))
        return self.completed(Comparison(AGREES, largest_error=largest))

    def completed(self, result: Comparison) -> Comparison:
        if self.before.is_reference or self.after.is_reference:
            self.notes["ONNX Runtime cannot run this, so onnx's reference did, untimed."] = None
        else:
            before, after = self.before.race(self.after, self.seen[0][0])
            result = replace(result, seconds_before=before, seconds_after=after)
        return replace(result, trials=len(self.seen), notes=tuple(self.notes))

    def difference_unrun(self) -> str | None:
        if self.after.invalid and not self.before.is_reference:
            return f"ONNX Runtime loads the original but not the rewritten model ({self.after.invalid})"
        if sorted(self.before.names) != sorted(self.after.names):
            return f"the outputs are {self.after.names} instead of {self.before.names}"
        if extra := required(self.experiment.after.skeleton).keys() - self.before.accepts:
            return f"the second model also needs the inputs {sorted(extra)}"
        return None

    def trials(self) -> Iterator[tuple[Feed, list[Any]]]:
        """Inputs on which the original runs, with its outputs."""
        for given in self.experiment.given or [{}]:
            shapes, gently, feed, outputs = self.first_that_runs(given)
            yield feed, outputs
            if self.experiment.given or not shapes:
                continue
            feeds = (self.sampler.draw(shapes, scale, gently=gently and scale < 1) for scale in SCALES[1:])
            for other in filter(None, (*feeds, with_specials(feed) if self.experiment.is_site else None)):
                try:
                    outputs = self.before(other)
                except Exception:
                    continue
                yield other, outputs

    def first_that_runs(self, given: Feed) -> tuple[dict[str, tuple[int, ...]], bool, Feed, list[Any]]:
        failure = None
        for shapes in self.sampler.choices(given):
            for gently in (False, True) if self.experiment.is_site else (True, False):
                feed = self.sampler.draw(shapes, 1, gently=gently) | given
                try:
                    return shapes, gently, feed, self.before(feed)
                except Exception as error:
                    failure = failure or error
        advice = "" if given or self.experiment.is_site else "; pass your own inputs"
        raise NotRun(f"the original fails on these inputs ({brief(failure, 200)}){advice}")

    def measure(self, expected: list[Any], actual: list[Any]) -> tuple[float, str, Mismatch | None]:
        results = zip(self.before.names, map(self.tolerance.measure, expected, actual), strict=True)
        found = [(size, name, mismatch) for name, (size, mismatch) in results]
        return max(found, key=lambda item: (item[2] is not None, item[0]), default=(0.0, "", None))

    def is_within_noise(self, feed: Feed, expected: list[Any], size: float) -> bool:
        """Before blaming a rewrite, see whether the original agrees with itself."""
        if self.measure(expected, self.before(feed))[2]:
            raise NotRun(
                "the original gives other outputs each time it runs; pass inputs that switch its randomness off"
            )
        if not np.isfinite(size) or self.experiment.tolerance != Tolerance():
            return False
        try:
            noise = self.measure(expected, self.before(self.sampler.nudged(feed)))[0]
        except Exception:
            return False
        return bool(np.isfinite(noise) and size <= 5 * noise)

    def caveats(self) -> Iterator[str]:
        if missing := [
            name for name in self.sampler.types if any(name not in f for f in self.experiment.given or ())
        ]:
            yield f"Generated what was not given: {', '.join(missing)}."
        for name, *outputs in zip(self.before.names, *(found for _, found in self.seen), strict=True):
            if all(isinstance(output, np.ndarray) and output.dtype.kind != "O" for output in outputs):
                values = np.concatenate([output.ravel() for output in outputs]).astype(complex)
                if values.size > 1 and (np.isnan(values).all() or (values == values[0]).all()):
                    yield f"The output {name} is constant on these inputs, so its agreement says little."
