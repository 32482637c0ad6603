"""Starts the probe, then makes way for the job's own `sitecustomize`. Any Python must be able to parse this."""

import os
import sys

try:
    if sys.hexversion >= 0x030A0000 and os.environ.get("STEPWELL_DOCTOR"):
        __import__("_stepwell_probe").start(os.environ["STEPWELL_DOCTOR"])
except Exception:
    pass

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
# Python 2 would empty a module that nothing refers to.
_self = sys.modules.pop("sitecustomize")
# Where the job has none, `site` expects just the ImportError that this raises.
__import__("sitecustomize")
