"""Finding an exercise by its name, and telling the learner how the answer fares."""

from explorer.errors import ExplorerError, suggest

from . import _earlier_exercises, _exercises
from ._judging import Exercise

_MEMBERS = vars(_earlier_exercises) | vars(_exercises)
EXERCISES = {name: member for name, member in _MEMBERS.items() if isinstance(member, Exercise)}


def check(exercise: str, answer: object, *given: object) -> None:
    """Say whether the answer is right, with a hint if it is wrong or None. `given` is what the exercise is about."""
    if exercise not in EXERCISES:
        advice = suggest(exercise, EXERCISES, "keep the name that the lesson gives.")
        raise ExplorerError(f"There is no exercise {exercise!r}; {advice}")
    task = EXERCISES[exercise]
    fault = task.fault(answer, given)
    print(f"Not yet. {fault}\nHint: {task.hint}" if fault else f"Right. {task.praise}")
