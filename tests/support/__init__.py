"""What the tests share."""

import os

# `make stress` sets this, to run the long form of each sweep.
STRESS = bool(os.environ.get("STEPWELL_STRESS"))
