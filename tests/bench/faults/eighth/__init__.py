"""The eighth set: mostly mistakes made in porting a model. `faults.py` and `plants.py` hold the answers."""

from jobs.pairs import Pair

from eighth import controls
from eighth.faults import FAULTS

PAIRS = [value for value in vars(controls).values() if isinstance(value, Pair)] + FAULTS
