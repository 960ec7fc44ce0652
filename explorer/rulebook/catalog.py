"""Where rules come from, and what their names mean."""

import os
import runpy
import traceback
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from explorer.errors import ExplorerError, brief, suggest
from explorer.graph.graph import Graph, Node
from explorer.paths import user_path
from explorer.rulebook import bridge
from explorer.rulebook.bodies.body_proposer import body_proposer
from explorer.rulebook.checks import Assessment, Outcome
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.rule import proposer_of
from explorer.rulebook.targets.opset_targets import own_opset
from explorer.rulebook.targets.target import ALLOWS, Target

ENTRY_POINTS = "onnx_rewrite_explorer.rules"
INSTALLED = "all"


class Catalog:
    """The rules of one review, in the order in which they are listed, and the user's choices among them."""

    def __init__(self, rules: Iterable[Proposer] = ()) -> None:
        self.by_name = {rule.name: rule for rule in rules}
        self.named: frozenset[str] = frozenset()  # Asked for one by one, which opts in.
        self.unasked: frozenset[str] = frozenset()  # Here only because they are installed.
        self.target: Target | None = None
        self._is_on_show = False

    @classmethod
    def showing(cls, rule: Proposer) -> "Catalog":
        """For a rule's example or its challenge, where even a way out is offered wherever it fits."""
        catalog = cls([rule])
        catalog._is_on_show = True
        return catalog

    def with_rules(self, rules: Iterable[Proposer]) -> "Catalog":
        """Another catalog with the same choices."""
        catalog = copy(self)
        catalog.by_name = {rule.name: rule for rule in rules}
        return catalog

    def with_target(self, target: Target | None) -> "Catalog":
        catalog = copy(self)
        catalog.target = target
        return catalog

    def asking_for(self, names: Iterable[str]) -> "Catalog":
        catalog = copy(self)
        catalog.unasked = self.unasked.difference(names)
        return catalog

    def assess(self, proposer: Proposer, root: Node) -> Assessment | None:
        """How a proposer fares at a site, with the target's say."""
        if not self.is_called_for(proposer, root):
            return None
        assessment = proposer.assess(root)
        if assessment:
            self._target_for(proposer).judge(proposer, assessment)
            assessment.site.forget_readings()
        return assessment

    def is_called_for(self, proposer: Proposer, root: Node) -> bool:
        """A way out is so only at a node that is in the way. So a fusion and its reverse are never both offered."""
        if not proposer.about.way_out or self._is_on_show:
            return True
        return bool(self.target and self.target.in_the_way(root))

    def is_idle(self, proposer: Proposer, graph: Graph) -> bool:
        """Whether it is called for nowhere in this graph, whatever is decided."""
        if not proposer.about.way_out or self._is_on_show:
            return False
        return not (self.target and self.target.finds_obstacles_in(graph))

    def objection(self, proposer: Proposer, assessment: Assessment) -> str:
        """What the target would say of a match that it has not judged; empty if it could run the result."""
        return self._target_for(proposer).check(assessment, is_way_out=proposer.about.way_out).detail

    def _target_for(self, proposer: Proposer) -> Target:
        return self.target or own_opset(allows_other_domains=proposer.name not in self.unasked)

    def wanted(self, name: str | None = None) -> list[Proposer]:
        """Those whose matches "accept all" takes, of one rule or family or of all."""
        rules = self.select(name)
        if name is not None and len(rules) == 1:
            return rules
        return list(filter(self.is_wanted, rules))

    def is_wanted(self, rule: Proposer) -> bool:
        return not rule.about.opt_in or rule.name in self.named

    def yielded_to_by(self, rule: Proposer) -> list[Proposer]:
        return [self.by_name[name] for name in rule.about.yields_to if name in self.by_name]

    def with_those_yielded_to(self, rules: Iterable[Proposer]) -> set[Proposer]:
        """These rules, and all that they give way to, directly or through others."""
        found, stack = set[Proposer](), list(rules)
        while stack:
            if (rule := stack.pop()) not in found:
                found.add(rule)
                stack += self.yielded_to_by(rule)
        return found

    def __iter__(self) -> Iterator[Proposer]:
        return iter(self.by_name.values())

    def extended(self, wanted: object, known: "Catalog | None" = None) -> "Catalog":
        """Add rules, names, families, files, modules or onnxscript rules. A later rule replaces its namesake."""
        rules, named, unasked = list[Proposer](), set(self.named), set(self.unasked)
        asked_for = self.by_name.keys() - unasked
        for item in _flatten(wanted):
            if isinstance(item, str) and not item.endswith(".py"):
                known = known or installed()
                added = list(known) if item == INSTALLED else known.select(item)
                named |= {
                    rule.name for rule in added if _plain(rule.name) == _plain(item.removeprefix("rule:"))
                }
            else:
                added = _load(item, rules, self.by_name)
                if proposer := proposer_of(item):
                    named.add(proposer.name)
            rules += added
            is_all = isinstance(item, str) and item == INSTALLED
            (unasked if is_all else asked_for).update(rule.name for rule in added)
        catalog = self.with_rules([*self, *rules])
        catalog.named, catalog.unasked = frozenset(named), frozenset(unasked - asked_for)
        return catalog

    def select(self, wanted: str | None) -> list[Proposer]:
        """The rules that a name means; all for None. Where a family and a rule share it, `rule:NAME` is the rule."""
        if wanted is None:
            return list(self)
        name = wanted.removeprefix("rule:").removeprefix("family:")
        family = [] if wanted.startswith("rule:") else self._family_called(name)
        chosen = family or self._rules_called(name)
        if chosen:
            return chosen
        families = dict.fromkeys(rule.about.family for rule in self)
        hint = suggest(name, {*self.by_name, *families}, f"choose from {', '.join(families) or 'no rules'}.")
        raise ExplorerError(f"No rule or family is called {name!r}; {hint}")

    def _rules_called(self, name: str) -> list[Proposer]:
        if name in self.by_name:
            return [self.by_name[name]]
        return [rule for rule in self if _plain(rule.name) == _plain(name)]

    def _family_called(self, name: str) -> list[Proposer]:
        return [rule for rule in self if _plain(rule.about.family) == _plain(name)]


def is_beyond_the_target(assessment: Assessment) -> bool:
    return any(result.about == ALLOWS and result.outcome is Outcome.FAILED for result in assessment.results)


def catalog_of(rules: object) -> Catalog:
    """For the `rules` that a user gives. None stands for all that are installed."""
    if isinstance(rules, Catalog):
        return rules
    return Catalog().extended(INSTALLED if rules is None else rules)


@cache
def _entry_points() -> list[EntryPoint]:
    points = entry_points(group=ENTRY_POINTS)
    return sorted(points, key=lambda point: (not point.value.startswith("explorer."), point.name))


def installed() -> Catalog:
    """The rules of every package with an entry point, ours first, and the way out by function bodies.

    The engine names no built-in rule.
    """
    rules: list[Proposer] = []
    for point in _entry_points():
        try:
            for item in _flatten(point.load()):
                rules += _load(item, rules, {})
        except Exception as error:
            raise ExplorerError(
                f"The rules of the entry point {point.value!r} failed to load ({brief(error)}); "
                "mend or uninstall that package."
            ) from error
    formulas = (rule.name for rule in rules if rule.about.way_out and not rule.about.opt_in)
    catalog = Catalog([*rules, body_proposer(tuple(formulas))])
    catalog.unasked = frozenset(catalog.by_name)
    return catalog


def _plain(name: str) -> str:
    """Users may spell a name in any case, and with or without its separators."""
    return name.lower().replace("_", "").replace("-", "")


def _flatten(item: object) -> Iterator[object]:
    if isinstance(item, list | tuple):
        for inner in item:
            yield from _flatten(inner)
    else:
        yield item


def _load(item: object, beside: list[Proposer], earlier: Mapping[str, Proposer]) -> list[Proposer]:
    """`beside` are being added together with this item, and `earlier` were in the catalog before."""
    if proposer := proposer_of(item):
        return [proposer]
    if bridge.recognises(item):
        return bridge.load(item, {rule.name for rule in beside}, earlier)
    if isinstance(item, ModuleType):
        return _defined_in(vars(item), item.__name__, beside, earlier)
    if isinstance(item, str | os.PathLike):
        return _defined_in(_run(user_path(item)), os.fspath(item), beside, earlier)
    raise ExplorerError(
        f"{item!r} is no rule; pass a Rule subclass, a name, a .py file or an onnxscript rule."
    )


def _defined_in(
    namespace: dict[str, object], where: str, beside: list[Proposer], earlier: Mapping[str, Proposer]
) -> list[Proposer]:
    """Rules imported only to be subclassed are left out."""
    own = str(namespace["__name__"])
    rules: list[Proposer] = []
    public = {id(item): item for name, item in namespace.items() if not name.startswith("_")}
    for item in public.values():  # Once each, even if it has two names.
        is_own_class = proposer_of(item) and f"{item.__module__}.".startswith(f"{own}.")
        if is_own_class or bridge.recognises(item):
            rules += _load(item, [*beside, *rules], earlier)
    if not rules:
        raise ExplorerError(f"{where!r} defines no rule; add a subclass of explorer.Rule.")
    return rules


def _run(path: Path) -> dict[str, object]:
    if not path.is_file():
        raise ExplorerError(f"There is no rule file {str(path)!r}; check the path (a name goes with --rule).")
    try:
        return runpy.run_path(str(path), run_name=f"<{path.resolve()}>")
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        where = f"{path.name}, line {line}" if line else path.name
        if isinstance(error, ExplorerError):
            raise ExplorerError(f"{where}: {error}") from None
        if isinstance(error, SyntaxError) and "null bytes" in str(error):
            raise ExplorerError(f"{path.name} is not UTF-8 text; save it again as UTF-8.") from None
        raise ExplorerError(
            f"{where} raised {type(error).__name__} ({brief(error)}); mend it there."
        ) from None
