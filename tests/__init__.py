"""The tests. Importing this package keeps their kernels out of the user's cache."""

import os
from pathlib import Path

os.environ.setdefault("VARJIT_CACHE_DIR", str(Path(__file__).parent.parent / "build" / "kernels"))
