"""The fifth set: real libraries in many layouts. `faults.py` and `plants.py` hold the answers."""

from jobs.pairs import Pair

from fifth import controls
from fifth.faults import FAULTS

PAIRS = [value for value in vars(controls).values() if isinstance(value, Pair)] + FAULTS
