"""The native runtime: argument checks, messages, random keys, batches of calls, and sessions.

Python never runs these functions. `translation/` turns them into LLVM IR, and `language.py` says
which part of Python they may use. They have two clients, each of which defines what `host.py`
declares: `python.py`, and the C interface in `export/abi/`.
"""
