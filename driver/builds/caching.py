"""The cache of code by a program's primitives. It has no weights, so any others fit it."""

import marshal
from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp

from ...dialects.graph.program import print_module
from ...runtime import artifact, cache
from ..ir.text import Source
from ..targets import Target
from .codegen import Build, compiled_recipe
from .fingerprint import fingerprint
from .weights import Array, Recipe

_OWN_DIALECTS = {"builtin", "func", "cinn_op", "te", "kernel"}


def key_for(module: ModuleOp, target: Target) -> str | None:
    """There is none with a plug-in's ops or strategies, which the fingerprint does not cover."""
    has_plugins = {x.dialect_name() for x in module.walk()} - _OWN_DIALECTS
    if not cache.limit() or has_plugins or getattr(target, "strategies", ()):
        return None
    return cache.key_of(print_module(module, locations=True), repr(target), fingerprint())


def remember(key: str, build: Build) -> None:
    derived = print_module(build.recipe.derived)
    cache.put(key, marshal.dumps((artifact.members_of(build.image), derived)))


def recall(key: str, given: Mapping[str, Array]) -> Build | None:
    if (data := cache.get(key)) is None:
        return None
    members, derived = marshal.loads(data)
    image, _ = artifact.image_from(members.get)
    recipe = Recipe(image.weights, Source(derived).parse())
    return Build(image, recipe, compiled_recipe(recipe.specs, recipe.derived).prepare(given))
