"""The seventh set: other models and faults on the same libraries. `faults.py` and `plants.py` hold the answers."""

from jobs.pairs import Pair

from seventh import controls
from seventh.faults import FAULTS

PAIRS = [value for value in vars(controls).values() if isinstance(value, Pair)] + FAULTS
