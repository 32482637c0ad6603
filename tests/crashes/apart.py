"""Runs one test function: `python -m crashes.apart MODULE FUNCTION ARGUMENTS`. See `conftest.py`."""

import faulthandler
import importlib
import importlib.util
import os
import sys
import warnings
from pathlib import PosixPath


def main(module, function, arguments):
    if path := os.environ.get("STEPWELL_NATIVE_MODULE"):
        spec = importlib.util.spec_from_file_location("stepwell._native._loops", path)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    else:
        faulthandler.enable()
    warnings.filterwarnings("ignore", "store .* has reached disk")
    getattr(importlib.import_module(f"crashes.{module}"), function)(**eval(arguments, {"PosixPath": PosixPath}))


if __name__ == "__main__":
    main(*sys.argv[1:])
