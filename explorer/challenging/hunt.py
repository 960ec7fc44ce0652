"""The search for a site at which a rule fails. It makes sites from the pattern, and edits those that it has."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from explorer.challenging import contender, mutations, necessity
from explorer.challenging.findings import Challenge, Counterexample, Judgement
from explorer.challenging.given_sites import sites_in, specimen_of
from explorer.challenging.referee import Headway, Referee, Ruling, Workload
from explorer.challenging.separation import Separation, separation
from explorer.challenging.smallest_site import bulk, shrunk
from explorer.challenging.variety import Variety
from explorer.errors import ExplorerError
from explorer.graph.proto.types import Array
from explorer.graph.storage.source import ModelLike
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.specimens.generator import Generator
from explorer.rulebook.specimens.specimen import Invalid, Specimen

_WORK_A_SECOND = 640  # The slowest built-in rules just keep to that.
_WORK_TO_SHRINK = 1200
_PATIENCE = 3  # Times the seconds that were asked for. Only a slow rule or a large site takes so long.
_POOL = 200
_NO_SITE = "No valid site was found at which it applies; give a model with one."


@dataclass(frozen=True)
class Order:
    """What to search for, and how long."""

    rule: Proposer
    seconds: float = 10
    seed: int = 0
    models: Sequence[ModelLike] = ()
    inputs: Mapping[str, Array] = field(default_factory=dict)
    left_out: int | None = None  # The index of a condition to do without.

    @property
    def contender(self) -> Proposer:
        return self.rule if self.left_out is None else contender.without(self.rule, self.left_out)


@dataclass
class Trail:
    """How far a search is. With the order, it is all that another process needs to go on."""

    random: Random
    tally: Workload = field(default_factory=Workload)
    pools: dict[Headway, list[Specimen]] = field(
        default_factory=lambda: {Headway.AGREES: [], Headway.DECLINED: []}
    )
    seen: set[bytes] = field(default_factory=set)
    variety: Variety = field(default_factory=Variety)
    focus: set[str] = field(default_factory=set)  # What the condition that is left out looks at.
    objections: Counter[str] = field(default_factory=Counter)  # The checks that blocked a site, by sentence.
    sites: int = 0
    growth: int = 0  # The most bytes that a site gained.
    at_first_site: Judgement = Judgement.NOT_TRIED
    failure: Ruling | None = None
    limit: float = math.inf  # Of the work, once there is a failure.
    seconds: float = 0


class Hunt:
    """The same order gives the same sites, since it is the referee's count of work that ends the search."""

    def __init__(self, order: Order, trail: Trail, referee: Referee) -> None:
        self._order = order
        self._trail = trail
        self._referee = referee
        self._tally = trail.tally
        self._random = trail.random
        self._generator = order.rule.generator() or Generator(())
        self._budget = order.seconds * _WORK_A_SECOND
        self._started = time.process_time() - trail.seconds

    def go_on(self) -> Challenge | Trail:
        """For about a second. The trail is returned unless the search is over."""
        trail, tally = self._trail, self._tally
        if not tally.number:
            self._start()
        pause, note = tally.work + _WORK_A_SECOND, ""
        while tally.work < min(self._budget, trail.limit) and not note:
            trail.seconds = time.process_time() - self._started
            if tally.work > pause:
                return trail
            if trail.seconds > _PATIENCE * self._order.seconds + 5:
                note = "The search was slow and was cut short, so the same seed may give another result."
            with suppress(Invalid):
                self._try(self._next())
        counterexample = self._explained(trail.failure) if trail.failure else None
        verdict = Judgement.FAILS if counterexample else Judgement.HOLDS
        if not trail.sites:
            verdict, note = Judgement.NOT_TRIED, _NO_SITE
        if trail.failure and not counterexample:
            verdict, note = Judgement.NOT_TRIED, necessity.WRONG_ANYWAY
        elif self._order.left_out is not None and not counterexample:
            note = necessity.in_words(trail.sites, trail.growth, trail.objections)
        seconds, varied = time.process_time() - self._started, trail.variety.in_words()
        name = self._order.rule.name
        return Challenge(
            name, verdict, trail.sites, varied, counterexample, note, seconds, trail.at_first_site
        )

    def _start(self) -> None:
        """With the sites of the given models, and the rule's example."""
        order, referee, trail = self._order, self._referee, self._trail
        for model in order.models:
            for specimen in referee.watching(partial(sites_in, model, order.rule, order.inputs)):
                is_first = not trail.seen
                verdict = self._try(specimen)
                trail.at_first_site = verdict if is_first else trail.at_first_site
        with suppress(ExplorerError, Invalid):
            for example in referee.watching(lambda: [order.rule.example()] if order.seconds else []):
                if not trail.failure:
                    self._try(specimen_of(example, {}))

    def _try(self, specimen: Specimen) -> Judgement:
        trail = self._trail
        if (key := specimen.fingerprint()) in trail.seen:
            return Judgement.NOT_TRIED
        trail.seen.add(key)
        if not self._is_of_interest(specimen):
            return Judgement.NOT_TRIED
        ruling = self._referee.judge(specimen)
        self._keep(ruling)
        if ruling.reach is not Headway.FAILS:
            return Judgement.HOLDS if ruling.reach is Headway.AGREES else Judgement.NOT_TRIED
        trail.failure = min(
            ruling,
            trail.failure or ruling,
            key=lambda it: (not it.is_silent, it.oddness, bulk(it.specimen)[1]),
        )
        # A fault that nothing would announce is worse, so the search for one goes on for a while.
        is_over = ruling.is_silent or ruling.is_fatal
        trail.limit = 0 if is_over else min(trail.limit, self._tally.work + self._budget / 6)
        return Judgement.FAILS

    def _next(self) -> Specimen:
        random, (agreeing, declined) = self._random, self._trail.pools.values()
        pool = declined if declined and (not agreeing or random.random() < 0.2) else agreeing
        if not pool or (self._generator.results and random.random() < 0.3):
            self._tally.work += 0.3
            specimen = self._generator.fresh(random)
            self._tally.work += 0.1 * len(specimen.steps)
            return specimen
        specimen = random.choice(pool)
        for _ in range(random.choice([1, 1, 2, 2, 3])):
            specimen = self._varied(specimen)
        return specimen

    def _varied(self, specimen: Specimen) -> Specimen:
        self._tally.work += 0.1 + 0.05 * len(specimen.steps)
        choices = mutations.UNUSUAL if self._tally.work > self._budget / 2 else mutations.USUAL
        if self._order.left_out is not None:
            choices = mutations.UNUSUAL
        if not self._order.rule.pattern and not self._order.rule.shipped:
            choices = (*choices, *[mutations.other_operator] * 8)
        return mutations.mutated(specimen, self._generator, self._random, choices, self._trail.focus)

    def _mended(self, specimen: Specimen) -> Specimen:
        self._tally.work += 0.05 * len(specimen.steps)
        return self._generator.mended(specimen, self._random, keep=specimen.inputs())

    def _keep(self, ruling: Ruling) -> None:
        if self._order.left_out is not None and ruling.reason and ruling.reach is not Headway.FAILS:
            self._trail.objections[ruling.reason] += 1
            if ruling.reason in necessity.GUARDS and self._trail.objections[ruling.reason] == 1:
                self._add_to_pool(Headway.AGREES, ruling.specimen)  # One edit may get it past the guard.
        elif ruling.reach in (Headway.AGREES, Headway.FAILS):
            self._trail.sites += 1
            self._trail.growth = max(self._trail.growth, ruling.growth)
            self._trail.variety.add(ruling.specimen)
        self._add_to_pool(ruling.reach, ruling.specimen)

    def _add_to_pool(self, reach: Headway, specimen: Specimen) -> None:
        pool = self._trail.pools.get(reach)
        if pool is None:
            return
        if len(pool) < _POOL:
            pool.append(specimen)
        else:  # The bulkier of two goes, so that the sites do not drift into oddness.
            places = self._random.sample(range(1, _POOL), 2)
            pool[max(places, key=lambda place: bulk(pool[place])[:2])] = specimen

    def _is_of_interest(self, specimen: Specimen) -> bool:
        """Without a condition, only a site that it rules out tells what it is for. The others lead to those."""
        if self._order.left_out is None:
            return True
        hearings = self._hearings(specimen)
        self._trail.focus.update(*(hearing.reads for hearing in hearings))
        if any(hearing.objects for hearing in hearings):
            return True
        if hearings:
            self._add_to_pool(Headway.AGREES if len(self._trail.seen) < 4 else Headway.DECLINED, specimen)
        return False

    def _hearings(self, specimen: Specimen) -> list[contender.Hearing]:
        """What the condition that is left out says of it."""
        order = self._order
        assert order.left_out is not None
        self._tally.work += 0.15 * (2 + len(specimen.steps))
        with suppress(Invalid, ExplorerError):
            return self._referee.watching(
                partial(contender.hear, order.rule, order.left_out, specimen.to_model())
            )
        return []

    def _failure(self, specimen: Specimen) -> Ruling | None:
        ruling = self._referee.judge(specimen)
        return ruling if ruling.reach is Headway.FAILS and self._is_of_interest(specimen) else None

    def _separation(self, ruling: Ruling) -> tuple[Separation | None, bool]:
        """Without a condition, the site that agrees is one that the condition lets through.

        If one of those that is nearer has the same fault, the second result is true: the condition is not the cause.
        """
        limit, fails_alike = self._tally.work + _WORK_TO_SHRINK, False

        def may_serve(specimen: Specimen) -> bool:
            if self._tally.work >= limit or fails_alike:
                return False
            if self._order.left_out is None:
                return True
            return {hearing.objects for hearing in self._hearings(specimen)} == {False}

        def agrees(specimen: Specimen) -> bool:
            """Beside a fault on finite inputs, one that takes a NaN is another matter."""
            nonlocal fails_alike
            other = replace(self._referee, rule=self._order.rule).judge(specimen)
            if other.reach is Headway.AGREES:
                return not other.is_excused and other.oddness <= ruling.oddness
            if ruling.is_on_finite_inputs > other.is_on_finite_inputs:
                return other.oddness <= ruling.oddness + 1
            fails_alike = self._order.left_out is not None and other.fault is ruling.fault
            return False

        return separation(ruling.specimen, may_serve, agrees, self._varied, self._mended), fails_alike

    def _explained(self, ruling: Ruling) -> Counterexample | None:
        """None if the rule has that fault with the condition that is left out, too."""
        found = None
        if not ruling.is_fatal:
            limit = self._tally.work + _WORK_TO_SHRINK
            ruling = shrunk(
                ruling, self._failure, self._varied, self._mended, lambda: self._tally.work < limit
            )
            found, fails_alike = self._separation(ruling)
            if fails_alike:
                return None
        assert ruling.fault
        mismatch, face = ruling.mismatch, self._order.rule.face
        elements = mismatch.elements if mismatch else None
        is_class = face and not face.__name__.startswith("_")
        return Counterexample(
            ruling.fault,
            ruling.reason,
            str(found or ("" if ruling.is_fatal else "No site near it agrees.")),
            ruling.feed or {},
            mismatch.before if mismatch else None,
            mismatch.after if mismatch else None,
            ruling.specimen.to_model(),
            ruling.result,
            face.__name__ if face and is_class else "rule",
            found.values if found else (),
            () if elements is None else tuple(elements.tolist()),
            ruling.is_fatal,
        )
