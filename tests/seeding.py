import pytest


def seeds(quick, full):
    """Gives a test `seeds`: a few in the quick suite, and all of them as a slow test."""
    counts = [
        pytest.param(range(quick), id="quick"),
        pytest.param(range(full), id="full", marks=pytest.mark.slow),
    ]
    return pytest.mark.parametrize("seeds", counts)
