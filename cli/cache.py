"""Shows what the cache holds, or clears it. ANYSHAPE_CACHE_DIR and ANYSHAPE_CACHE_SIZE set it up.

examples:
  anyshape cache
  anyshape cache clear
"""

import json
from argparse import ArgumentParser, Namespace

from ..runtime import cache
from . import options

_KINDS = {
    cache.PROGRAM: "executables",
    cache.MODEL: "models",
    cache.ENTRY: "code",
    cache.PARTIAL: "unfinished",
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["show", "clear"], default="show", help="(default: show)"
    )
    parser.add_argument("--clear", action="store_true", help="the same as the action clear")
    options.add_json(parser)


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"


def run(args: Namespace) -> None:
    if args.clear or args.action == "clear":
        cache.clear()
    folder, limit, files = cache.folder(), cache.limit(), cache.files()
    kinds = {}
    for suffix, name in _KINDS.items():
        sizes = [x.size for x in files if x.path.endswith(suffix)]
        kinds[name] = {"entries": len(sizes), "bytes": sum(sizes)}
    total = sum(x.size for x in files)
    if args.json:
        print(json.dumps({"folder": folder, "limit": limit, "bytes": total, **kinds}, indent=2))
        return
    print(f"{'folder':12} {folder}")
    print(f"{'size':12} {_size(total)}" + (f" of {_size(limit)}" if limit else " (turned off)"))
    for name, found in kinds.items():
        if found["entries"]:
            print(f"{name:12} {found['entries']}, {_size(found['bytes'])}")
