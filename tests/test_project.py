"""The layout of the package, and its demo."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    "cli", "__init__", "hosts", "api", "quantization", "checking", "export", "driver", "frontend",
    "te", "lowering", "transforms", "reference", "dialects", "shape_infer", "runtime", "errors",
]  # fmt: skip


def sources(layer):
    return sorted((ROOT / layer).rglob("*.py")) or [ROOT / f"{layer}.py"]


def imported(path):
    """The first part of each name that `path` imports: a layer, or another package."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (x.name.partition(".")[0] for x in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            names = [node.module] if node.module else [x.name for x in node.names]
            yield from ((*base, *name.split("."))[0] for name in names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_downwards(layer):
    barred = {"anyshape", *LAYERS[: LAYERS.index(layer)]}
    barred |= {"xdsl", "sympy"} if layer == "runtime" else set()
    assert not [(x.name, name) for x in sources(layer) for name in imported(x) if name in barred]


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {x.parent.relative_to(ROOT) for layer in LAYERS for x in sources(layer)}
    assert sorted(listed) == sorted(".".join(["anyshape", *x.parts]) for x in folders)


def test_demo(tmp_path):
    command = [sys.executable, ROOT / "examples" / "demo.py"]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[2:]
    assert len(lines) == 4
    assert all(float(line.split()[-3]) < 1e-4 for line in lines)


def _module_imports(path):
    """The files of the package that `path` imports, other than for type annotations."""
    tree, package = ast.parse(path.read_text()), path.parent
    checked = [
        x for x in tree.body if isinstance(x, ast.If) and ast.unparse(x.test) == "TYPE_CHECKING"
    ]
    skipped = {node for block in checked for node in ast.walk(block)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level and node not in skipped:
            base = [package, *package.parents][node.level - 1].joinpath(
                *(node.module or "").split(".")
            )
            for name in node.names:
                places = (base / name.name, base)
                files = (y for x in places for y in (x.with_suffix(".py"), x / "__init__.py"))
                yield next(x for x in files if x.exists())


def test_no_files_import_each_other():
    graph = {x: set(_module_imports(x)) - {x} for layer in LAYERS for x in sources(layer)}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
