"""Makes a set of dump pairs from jobs that may have several ranks. The set is a module or package with `PAIRS`."""

import argparse
import importlib
import os
import re
import sys
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", help="the set's module: fifth, sixth, seventh or eighth")
    parser.add_argument("output", type=Path, help="gets cases/, dumps/ and work/; runs that it already has are kept")
    parser.add_argument("--only", default="", help="make only the cases whose name contains this regex")
    parser.add_argument("--fresh", action="store_true", help="run those cases' jobs again")
    args = parser.parse_args()
    # PyTorch reads these on import. The dumper cannot follow Dynamo, but torch.compile's wrapper works without it.
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1", TORCH_COMPILE_DISABLE="1")
    maker = importlib.import_module("jobs.maker").Maker(args.output.resolve(), args.fresh)
    failures = 0
    for pair in importlib.import_module(args.set).PAIRS:
        if re.search(args.only, pair.name):
            try:
                print(f"{pair.name:44} {maker.make(pair)}", flush=True)
            except (RuntimeError, ValueError) as error:
                print(f"{pair.name:44} FAILED: {error}", file=sys.stderr, flush=True)
                failures += 1
    maker.retire_unused_dumps()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
