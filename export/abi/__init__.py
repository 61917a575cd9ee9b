"""The runtime of an exported model: argument checks, messages, weights, random keys and sessions.

Python never runs these functions. `translator.py` turns them into LLVM IR, and `language.py` says
which part of Python they may use.
"""
