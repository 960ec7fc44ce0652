"""Other values in the shapes of one feed, with those first that are likeliest to show a fault."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from explorer.evidence.inputs.arrangements import ARRANGEMENTS, all_positive, as_drawn
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Flavour, Sampler, Trial, within
from explorer.evidence.reading.roles import Role
from explorer.graph.proto.types import Array, show_array

# A wrong bound shows only on wide inputs, and a dropped epsilon only on narrow ones.
_SCALES = (10.0, 1e-3, 100.0, 0.1)
_FURTHER_SCALES = (3.0, 1e-2, 1e3, 1e-5, 1e4)
_FARTHEST, _FARTHEST_DOUBLE = 1e30, 1e100  # A bound beyond this stands for none.
_MOST_ROUNDS = 24  # That a small input gets, to take each chosen value once.
_ENOUGH_ELEMENTS = 256
_FEW_ELEMENTS = 8
_FEW_INPUTS = 4  # That are each varied alone.
_MOST_ELEMENTS = 2**22  # That sizes which are fed may multiply to.
_FAR_MEAN = 1000
_MIXES, _MIXES_IF_SELECTING = 8, 96


class Variations:
    """The inputs in `fixed` keep their values."""

    def __init__(self, sampler: Sampler, feed: Feed, fixed: Collection[str]) -> None:
        self._sampler, self._rng, self._aims = sampler, sampler.rng, sampler.aims
        self._feed = feed
        self._free = [name for name in feed if name in sampler.uses and name not in fixed]
        self._data = [name for name in self._with(Role.DATA) if feed[name].dtype.kind != "O"]
        self._floats = sampler.float_data(self._free)
        has_doubles = any(feed[name].dtype == np.float64 for name in self._floats)
        self._farthest = _FARTHEST_DOUBLE if has_doubles else _FARTHEST

    def padded(self) -> Iterator[Trial]:
        """Whatever could be a mask, with a different length in each row."""
        if right := {name: _padding(self._feed[name]) for name in self._free if self._could_be_a_mask(name)}:
            yield Trial(self._feed | right, Flavour.ORDINARY, "inputs padded on the right")
            left = {name: mask[..., ::-1].copy() for name, mask in right.items()}
            yield Trial(self._feed | left, Flavour.ORDINARY, "inputs padded on the left")

    def switched(self) -> Iterator[Trial]:
        """Each single boolean or integer at 0 and at 1, since it may choose a branch of the model."""
        feed = self._feed
        switches = [name for name in self._data if feed[name].size == 1 and feed[name].dtype.kind in "biu"]
        for name in switches[:_FEW_INPUTS]:
            kind = Flavour.ORDINARY if feed[name].dtype.kind == "b" else Flavour.EXACT
            for setting in (0, 1):
                if feed[name].item() != setting:
                    value = np.full_like(feed[name], setting)
                    yield Trial(feed | {name: value}, kind, f"inputs with {name} = {value.item()}")

    def aimed(self) -> Iterator[Trial]:
        """At the altered rows of a table, far beyond a bound that has changed, and near an epsilon that has."""
        indices = self._with(Role.INDEX)
        wanted = [*self._aims.rows, *(int(n) for n in self._aims.bounds if n.is_integer())]
        if self._aims.rows or any(wanted):
            rows = {name: [n for n in wanted if 0 <= n < self._sampler.uses[name].rows] for name in indices}
            pools = {name: np.array(found) for name, found in rows.items() if found}
            yield from self._each_once(pools, Flavour.ORDINARY, "the indices of what has changed")
        far = [abs(n) for n in self._aims.bounds if _SCALES[0] < abs(n) <= self._farthest]
        yield from self._at_scales(self._floats, [2 * max(far)] if far else [])
        # Where the signal fades from layer to layer, the biases hide a weight.
        if self._aims.alters_only_weights:
            yield from self._at_scales(self._floats, _FURTHER_SCALES[-1:])
        # An epsilon stands beside a value, or beside its square.
        yield from self._at_scales(
            self._floats, [n**power for n in self._aims.epsilons for power in (0.5, 1)]
        )
        yield from self._with_a_hidden_row()

    def _with_a_hidden_row(self) -> Iterator[Trial]:
        """Implementations of Attention part ways on a row of the mask that is all the lowest float."""
        for name in self._free:
            mask = self._feed[name]
            if name in self._aims.attention_masks and np.issubdtype(mask.dtype, np.floating) and mask.ndim:
                mask = mask.copy()
                mask.flat[: mask.shape[-1]] = np.finfo(mask.dtype).min
                about = f"inputs with a row of {name} at the lowest float"
                yield Trial(self._feed | {name: mask}, Flavour.EXACT, about)

    def usual(self, *, wide: bool) -> Iterator[Trial]:
        """What every model gets."""
        yield from (trial for trial in self.scaled() if wide or trial.kind is not Flavour.WIDE)
        sizes = self._with(Role.SIZE)
        yield from self._filled(
            sizes, lambda like: self._rng.integers(0, 5, like.shape), "other small integers", Flavour.ORDINARY
        )
        yield from self._filled(sizes, np.zeros_like, "sizes of zero")
        yield from self._filled(self._data, np.zeros_like, "zeros")
        yield from self._filled(self._data, np.ones_like, "ones")
        sizes_of_data = [self._feed[name].size for name in self._data if self._feed[name].size]
        for _ in range(3 if min(sizes_of_data, default=0) < _FEW_ELEMENTS else 1):
            yield from self._filled(self._data, self._ties, "inputs with ties")
        edges = {name: self._sampler.edges(self._feed[name].dtype, self._aims.numbers) for name in self._data}
        yield from self._each_once(edges, Flavour.EXACT, "halves, limits and the model's own constants")
        yield from self._of_one_sign(1)

    def scaled(self) -> Iterator[Trial]:
        yield from self._at_scales(self._with(Role.DATA, Role.MASK, Role.INDEX, Role.SETTING), _SCALES)

    def in_bulk(self) -> Iterator[Trial]:
        """For long inputs: values of which all count, and wide ones, of which all are far apart."""
        yield from self._filled([*self._data, *self._with(Role.INDEX)], np.ones_like, "ones")
        yield from self._at_scales(self._with(Role.DATA), (100.0,))
        yield from self._of_one_sign(1)

    def thorough(self) -> Iterator[Trial]:
        """What a small model gets besides, since its runs cost next to nothing."""
        yield from self._at_each_number()
        yield from self.every_index()
        yield from self._odd_indices()
        yield from self._with_gaps()
        yield from self._of_one_sign(100)
        drawn = self._with(Role.DATA, Role.SETTING)
        yield from self._at_scales(drawn, _FURTHER_SCALES)
        fewest = min((self._feed[name].size for name in drawn), default=_ENOUGH_ELEMENTS)
        rounds = min(_ENOUGH_ELEMENTS // max(fewest, 1), _MOST_ROUNDS)
        yield from self._at_scales(drawn, [(1.0, 3.0, 10.0)[turn % 3] for turn in range(rounds)])
        for name in self._data[:_FEW_INPUTS] if len(self._data) > 1 else ():
            yield from self._filled([name], np.zeros_like, f"inputs with zeros in {name}")
            for trial in self._at_scales([name], (100.0, 1e-3)):
                yield trial._replace(about=f"{trial.about} in {name}")
        yield from self._equal_inputs()
        yield from self._along_weights()
        yield from self._arranged()
        if self._aims.subtracts_averages:
            yield from self._filled(
                self._floats,
                lambda like: _FAR_MEAN + self._normal(like),
                "inputs far from zero",
                Flavour.WIDE,
            )

    def not_finite(self) -> Iterator[Trial]:
        """In the largest input. A single number gets them only where they are aimed at."""
        least = 1 if self._aims.alters_a_test_for_nan else 4
        names = sorted(self._floats, key=lambda name: -self._feed[name].size)
        for name in names[: _FEW_INPUTS if self._aims.alters_a_test_for_nan else 1]:
            if self._feed[name].size >= least:
                with_nan, with_infinities = self._feed[name].copy(), self._feed[name].copy()
                with_nan.flat[0] = np.nan
                with_infinities.flat[[-1, 0]] = [-np.inf, np.inf]
                yield Trial(self._feed | {name: with_nan}, Flavour.NOT_FINITE, "inputs with a NaN")
                yield Trial(
                    self._feed | {name: with_infinities}, Flavour.NOT_FINITE, "inputs with infinities"
                )

    def other_defaults(self, defaults: Mapping[str, Array]) -> Iterator[Trial]:
        """Inputs that a caller may leave out, with other values than they then have."""
        groups = [[name] for name in defaults] if len(defaults) <= _FEW_INPUTS else [list(defaults)]
        for names in groups:
            for step in (1, -1):
                values = {name: _other(defaults[name], step) for name in names}
                about = (
                    f"{names[0]} = {show_array(values[names[0]])}" if len(names) == 1 else "other defaults"
                )
                yield Trial(self._feed | values, Flavour.ORDINARY, f"inputs with {about}")

    def _at_scales(self, names: list[str], scales: Sequence[float]) -> Iterator[Trial]:
        for scale in scales if names else ():
            drawn = {name: self._sampler.scaled(name, self._feed[name].shape, scale) for name in names}
            kind = Flavour.WIDE if scale > 1 else Flavour.ORDINARY
            yield Trial(self._feed | drawn, kind, f"inputs of scale {scale:g}")

    def _of_one_sign(self, scale: float) -> Iterator[Trial]:
        """A maximum or a pool of values of both signs hides what it does with the others."""
        for factor, sign in ((-scale, "negative"), (scale, "positive")):
            about = f"inputs that are all {sign}"
            yield from self._filled(
                self._floats, lambda like, n=factor: n * np.abs(self._normal(like)), about, Flavour.WIDE
            )

    def _at_each_number(self) -> Iterator[Trial]:
        """All elements at one number reach it through a mean or a maximum, and a single element through a sum."""
        bounds = [n for n in self._aims.bounds if 0 < abs(n) <= self._farthest][:_MOST_ROUNDS]
        others = [n for n in self._aims.numbers if 0 < abs(n) <= self._farthest and n not in bounds]
        beyond = [2 * n for n in (*bounds, *others) if abs(n) > _FURTHER_SCALES[-1]]
        for number in [*bounds, *others[:_FEW_ELEMENTS], *beyond[:_FEW_ELEMENTS]]:
            yield from self._filled(self._floats, partial(_all_at, number), f"inputs of {number:g}")
        for number in bounds[:_FEW_ELEMENTS]:
            yield from self._filled(self._floats, partial(_first_at, number), f"zeros with one {number:g}")
        wanted = [*self._aims.bounds, *self._aims.lengths, *self._aims.rows, 0, 8]
        whole = dict.fromkeys(int(n) + step for n in wanted if abs(n) < _MOST_ELEMENTS for step in (0, 1, -1))
        for name in self._with(Role.SIZE)[:_FEW_INPUTS]:
            like, (lowest, highest) = self._feed[name], self._sampler.integer_limits(self._feed[name].dtype)
            rank = like.size if like.ndim == 1 and like.size <= _FEW_INPUTS else 1  # It may be a shape.
            fitting = [n for n in whole if lowest <= n <= highest and abs(n) ** rank <= _MOST_ELEMENTS]
            for size in fitting[:_MOST_ROUNDS]:
                yield from self._filled([name], partial(_all_at, size), f"{name} = {size}")

    def every_index(self) -> Iterator[Trial]:
        """The first and the last row of each table, and as many of the others as a few trials hold."""
        rows = {name: self._sampler.uses[name].rows for name in self._with(Role.INDEX)}
        pools = {
            name: np.array([0, n - 1, *self._rng.permutation(n)[:_MOST_ELEMENTS]]) for name, n in rows.items()
        }
        return self._each_once(pools, Flavour.ORDINARY, "other indices", shuffled=False)

    def _odd_indices(self) -> Iterator[Trial]:
        indices = self._with(Role.INDEX)
        yield from self._filled(indices, np.zeros_like, "equal indices")
        rows = {name: self._sampler.uses[name].rows for name in indices if self._feed[name].dtype.kind == "i"}
        pools = {name: np.array([-1, -n, *self._rng.integers(-n, 0, 6)]) for name, n in rows.items()}
        yield from self._each_once(pools, Flavour.ORDINARY, "negative indices", shuffled=False)

    def _with_gaps(self) -> Iterator[Trial]:
        """Zeros beside other values: a whole row of them, and scattered ones."""
        rows = [name for name in (*self._data, *self._with(Role.MASK)) if self._feed[name].size > 1]
        yield from self._filled(rows, _without_a_row, "inputs with a row of zeros")
        yield from self._filled(
            rows, lambda like: np.where(self._rng.random(like.shape) < 0.3, like, 0), "sparse inputs"
        )
        yield from self._filled(self._with(Role.MASK), np.zeros_like, "a mask of zeros")

    def _along_weights(self) -> Iterator[Trial]:
        """Noise cancels in a long sum, which then never nears the limit of its type."""
        for signs in self._aims.directions:
            names = [name for name in self._data if self._feed[name].shape[-1:] == signs.shape]
            for sign in (1, -1):
                fill = partial(self._extreme, sign * signs)
                yield from self._filled(names, fill, "inputs that line up with a weight", Flavour.WIDE)

    def _extreme(self, signs: Array, like: Array) -> Array:
        lowest, highest = self._sampler.integer_limits(like.dtype) if like.dtype.kind in "iu" else (-100, 100)
        return np.broadcast_to(np.where(signs > 0, highest, lowest), like.shape)

    def _arranged(self) -> Iterator[Trial]:
        """Each arrangement for all floats. Then, where several inputs meet, mixes in which each has its own."""
        feed, rng = self._feed, self._rng
        floats = [name for name in self._floats if feed[name].size]
        for about, arrange in ARRANGEMENTS.items():
            yield from self._filled(
                floats, lambda like, f=arrange: f(self._normal(like), rng), f"inputs with {about}"
            )
        choices = [as_drawn, all_positive, *ARRANGEMENTS.values()]
        scales = [1, 10, max(100 * self._aims.largest, 1000)]  # Beside the last, a changed number is small.
        mixes = _MIXES_IF_SELECTING if self._aims.selects else _MIXES if len(self._data) > 1 else 0
        for _ in range(mixes if floats else 0):
            values = {name: self._sampler.scaled(name, feed[name].shape, _SCALES[1]) for name in self._data}
            for name in floats:
                arranged = choices[rng.integers(len(choices))](self._normal(feed[name]), rng)
                values[name] = within(arranged * rng.choice(scales), feed[name].dtype)
            yield Trial(feed | values, Flavour.EXACT, "inputs of mixed scales and arrangements")

    def _equal_inputs(self) -> Iterator[Trial]:
        firsts: dict[object, Array] = {}
        feed = self._feed
        equal = {
            name: firsts.setdefault((feed[name].dtype, feed[name].shape), feed[name]) for name in self._data
        }
        if len(firsts) < len(equal):
            yield Trial(feed | equal, Flavour.EXACT, "inputs that are equal to each other")

    def _each_once(
        self, pools: dict[str, Array], kind: Flavour, about: str, *, shuffled: bool = True
    ) -> Iterator[Trial]:
        """As many trials as it takes for each input to hold every value of its pool."""
        feed = self._feed
        pools = {
            name: self._rng.permutation(pool) if shuffled else pool
            for name, pool in pools.items()
            if feed[name].size
        }
        rounds = max((math.ceil(len(pool) / feed[name].size) for name, pool in pools.items()), default=0)
        for turn in range(min(rounds, _MOST_ROUNDS)):
            values = {}
            for name, pool in pools.items():
                like = feed[name]
                taken = np.resize(np.roll(pool, -turn * like.size), like.size)
                values[name] = self._rng.permutation(taken).reshape(like.shape).astype(like.dtype)
            yield Trial(feed | values, kind, about)

    def _filled(
        self, names: list[str], fill: Callable[..., Any], about: str, kind: Flavour = Flavour.EXACT
    ) -> Iterator[Trial]:
        """One trial, unless there is no such input. `fill` gets each one's present value."""
        if names:
            values = {name: within(fill(self._feed[name]), self._feed[name].dtype) for name in names}
            yield Trial(self._feed | values, kind, about)

    def _with(self, *roles: Role) -> list[str]:
        return self._sampler.with_role(self._free, *roles)

    def _normal(self, like: Array) -> Array:
        return np.asarray(self._rng.standard_normal(like.shape))

    def _ties(self, like: Array) -> Array:
        lowest = 0 if like.dtype.kind in "ub" else -1
        return np.asarray(self._rng.integers(lowest, 2, like.shape))

    def _could_be_a_mask(self, name: str) -> bool:
        value, role = self._feed[name], self._sampler.uses[name].role
        if value.ndim == 0 or value.shape[-1] < 2:
            return False
        if value.dtype.kind not in "iub":
            return role is Role.MASK
        return role in (Role.MASK, Role.DATA) or (role is Role.SIZE and value.ndim > 1)


def _all_at(number: float, like: Array) -> Array:
    return np.full(like.shape, number)


def _first_at(number: float, like: Array) -> Array:
    return np.asarray(number * (np.arange(like.size) == 0).reshape(like.shape))


def _without_a_row(like: Array) -> Array:
    values = like.copy()
    values[(0,) * max(like.ndim - 1, 1)] = 0
    return values


def _padding(like: Array) -> Array:
    """Ones and then zeros along the last axis. Every row keeps a one, and the first loses about half."""
    length = like.shape[-1]
    rows = np.arange(math.prod(like.shape[:-1])).reshape(*like.shape[:-1], 1)
    kept = 1 + (length // 2 - 1 + 2 * rows) % length
    return np.asarray(np.arange(length) < kept).astype(like.dtype)


def _other(default: Array, step: int) -> Array:
    """A float keeps its sign, since it may be a variance or a divisor."""
    if default.dtype.kind == "b":
        return np.asarray(~default)
    if default.dtype.kind in "iu":
        return np.asarray(default.astype(np.int64) + step).astype(default.dtype)
    values = default.astype(float)
    return within(np.where(values == 0, 0.5 * step, values * (1 + 0.5 * step)), default.dtype)
