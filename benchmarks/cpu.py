"""Races anyshape against its peers on the CPU, and prints the tables of docs/performance.md."""

import argparse
import compileall
import importlib.util
import json
import os
import sys
from pathlib import Path

import machine
import report
import scaling
from engines import ENGINES
from race import race
from workloads import WORKLOADS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--engines", default=",".join(ENGINES), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--json", type=Path, help="keeps the results, and adds to those in it")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()

    # Installing a wheel does this, and so the peers have had it done.
    for module in Path(importlib.util.find_spec("anyshape").origin).parent.glob("*/__init__.py"):
        compileall.compile_dir(module.parent, quiet=1)
    if args.json and args.json.exists():
        results = json.loads(args.json.read_text())
    else:
        limits = {
            "threads": args.threads,
            "bandwidth": machine.bandwidth(args.threads),
            "flops": machine.peak_flops(args.threads),
        }
        results = {"machine": limits, "growth": scaling.growth(), "workloads": {}}
    for name in args.workloads or [x for x in WORKLOADS if x not in results["workloads"]]:
        found = race(name, args.engines.split(","), args.threads, args.rounds)
        results["workloads"][name] = found
        print(name, found["failed"] or "", file=sys.stderr)
        if args.json:
            args.json.write_text(json.dumps(results))
    print(report.text(results))
    if args.plot:
        report.plot(results, args.plot)


if __name__ == "__main__":
    main()
