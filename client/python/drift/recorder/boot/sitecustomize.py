"""`drift record` puts this folder on PYTHONPATH, so that every Python process of the job runs this file first.

It starts the recorder once the process has imported torch, and runs the sitecustomize that it hides. Any Python 3 that
the job happens to start must be able to read it.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

HERE = os.path.dirname(os.path.abspath(__file__))
# Not "drift", which may be the name of one of the job's own packages.
PACKAGE = "_drift_recorder"


def load(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def start_recorder() -> None:
    try:
        load(importlib.util.spec_from_file_location(PACKAGE, os.path.join(os.path.dirname(HERE), "__init__.py")))
        importlib.import_module(PACKAGE + ".session").for_process()
    except Exception as error:
        print("drift record: this process is not recorded:", error, file=sys.stderr)


class TorchWatcher:
    """Finds torch as the other finders would, and has its loader start the recorder afterwards."""

    is_searching = False

    def find_spec(self, name: str, path: object, target: object = None) -> "importlib.machinery.ModuleSpec | None":
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec and spec.loader:
            run_torch = spec.loader.exec_module

            def run_both(module: ModuleType) -> None:
                run_torch(module)
                start_recorder()

            spec.loader.exec_module = run_both  # type: ignore[assignment]
        return spec


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
if "DRIFT_RECORD" in os.environ:
    if "torch" in sys.modules:  # A .pth file has imported it.
        start_recorder()
    else:
        sys.meta_path.insert(0, TorchWatcher())
load(importlib.machinery.PathFinder.find_spec("sitecustomize"))
