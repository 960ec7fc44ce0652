"""What a search can say of a condition whose absence gave no counterexample. The first sentence is the gist."""

from collections import Counter

from explorer.challenging.contender import SEVERAL
from explorer.errors import count
from explorer.rulebook import guards
from explorer.rulebook.checks import BUILDS
from explorer.rulebook.targets.target import ALLOWS

GUARDS = frozenset({*guards.GUARDS, BUILDS, ALLOWS})  # The checks that every rule gets.
CANNOT_BUILD = "Without it: the rule cannot build its result."
GROWS = "Without it: the model grows."
_NOTABLE_BYTES = 4000  # More than a few nodes take.
PERHAPS = "It is for rarer sites, other runtimes or the model's size, or it is too strict."
WRONG_ANYWAY = (
    "The rule is wrong with it too. A site that it lets through has the same fault; mend that first."
)


def in_words(agreeing: int, growth: int, objections: Counter[str]) -> str:
    """Of the sites that the condition rules out: how many agree, and by how many bytes one of them grows.

    `objections` counts those that another check blocks too, by that check's sentence.
    """
    if growth > _NOTABLE_BYTES:
        return f"{GROWS} The rewrite agreed at {count(agreeing, 'site')}, but added up to {growth:,} bytes."
    # A guard is likelier to fail for the same reason as the condition, and another condition by chance.
    ranked = sorted(objections, key=lambda it: (it not in GUARDS, it == SEVERAL, -objections[it]))
    check = next(iter(ranked), "")
    sites = count(objections[check], "site")
    if check in GUARDS and objections[check] > agreeing:
        rest = f" The rewrite agreed at {count(agreeing, 'other')}." if agreeing else ""
        if check == BUILDS:
            return f"{CANNOT_BUILD} That blocked {sites}.{rest}"
        return f"Without it: a guard blocks what was found. At {sites} that was “{check}”.{rest}"
    if agreeing:
        return f"Without it: agrees at {count(agreeing, 'site')}. {PERHAPS}"
    if check == SEVERAL:
        return f"Without it: other checks block what was found. At {sites}, several of them failed."
    if check:
        return f"Without it: another condition blocks what was found. At {sites} that was “{check}”."
    return "Found no site that it blocks. The search makes only small sites, with tensors of numbers."
