"""Runs compiled code. Nothing here imports xDSL or sympy."""

import time

IMPORTED_AT = time.time()
