"""What a search can say of a condition whose absence gave no counterexample. The first sentence is the gist."""

from collections import Counter

from explorer.challenging.contender import SEVERAL
from explorer.errors import count
from explorer.rulebook.checks import BUILDS
from explorer.rulebook.guards import GUARDS
from explorer.rulebook.targets.target import ALLOWS

PERHAPS = "It is for rarer sites, other runtimes or the model's size, or it is too strict."
WRONG_ANYWAY = (
    "The rule is wrong with it too. A site that it lets through has the same fault; mend that first."
)


def in_words(agreeing: int, objections: Counter[str]) -> str:
    """`objections` counts the sites that it rules out and that another check blocks too, by that check's sentence."""
    guards = {sentence: n for sentence, n in objections.items() if sentence in (*GUARDS, BUILDS, ALLOWS)}
    own = {sentence: n for sentence, n in objections.items() if sentence not in (*guards, SEVERAL)}
    if max(guards.values(), default=0) > agreeing:  # Another condition is likelier to fail by chance.
        sentence = max(guards, key=guards.__getitem__)
        sites = count(guards[sentence], "site")
        rest = f" The rewrite agreed at {count(agreeing, 'other')}." if agreeing else ""
        if sentence == BUILDS:
            return f"Without it: the rule cannot build its result. That blocked {sites}.{rest}"
        return f"Without it: a guard blocks the site. At {sites} that was “{sentence}”.{rest}"
    if agreeing:
        return f"Without it: agrees at {count(agreeing, 'site')}. {PERHAPS}"
    if own:
        sentence = max(own, key=own.__getitem__)
        sites = count(own[sentence], "site")
        return f"Without it: another condition blocks the site. At {sites} that was “{sentence}”."
    if objections:
        return f"Without it: several other checks block the site. That was so at {count(objections[SEVERAL], 'site')}."
    return "Found no site that it blocks. The search makes only small sites, with tensors of numbers."
