"""Pairing values by their numbers takes about the memory that running a model does, however many values it has."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
from explorer import Session
from explorer.runtimes.sandbox import SANDBOX
from tests.helpers import model

def chain(stem, middle):
    steps = [f"{stem}s{i} = {middle if i == 25 else 'Sin' if i % 2 else 'Cos'}({stem}{i}) {stem}{i + 1} = Add({stem}s{i}, x)" for i in range(50)]
    return model(f"{stem}0 = Cos(x) {' '.join(steps)} y = Neg({stem}50)", "float[1000,1000] x", "float[1000,1000] y")

def peak():
    import resource
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)

session = Session(chain("a", "Sin"), proposal=chain("b", sys.argv[1]))
print([match.nodes for match in session.matches()], SANDBOX.run(peak, 60), sep=";")
"""


@pytest.mark.parametrize(("middle", "changed"), [("Sin", []), ("Exp", [("as25",)])])
def test_the_values_of_two_models_are_not_all_kept(middle, changed):
    """Each model has 400 MB of them. The Exp makes the proposal run again, with a value of the original put in."""
    done = subprocess.run([sys.executable, "-c", SCRIPT, middle], capture_output=True, text=True, check=True)
    nodes, megabytes = done.stdout.split(";")
    assert nodes == str(changed)
    assert int(megabytes) < 350
