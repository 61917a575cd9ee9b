"""What differs between operating systems. Each family has one file here, and one of LLVM IR."""

import sys

if sys.platform == "win32":
    from . import windows as _family
else:
    from . import posix as _family

NATIVE_FILE = _family.NATIVE_FILE
arm_features = _family.arm_features
constants = _family.constants
is_private = _family.is_private
on_fork = _family.on_fork
open_shared = _family.open_shared
read_at = _family.read_at
symbols = _family.symbols
take_owner = _family.take_owner
unmap_pages = _family.unmap_pages
usable_cores = _family.usable_cores
