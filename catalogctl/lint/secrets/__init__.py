"""Finds credentials in text, offline."""

import re
from collections.abc import Callable
from functools import cache

# A pattern that few texts need is kept as a string and compiled on first use, since compiling them all would add a
# twentieth to a small lint run. This cache is quicker than the one inside `re`.
compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)
