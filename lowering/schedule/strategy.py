"""A schedule is data: a strategy's class lists candidates, and each instance is one config."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from xdsl.utils.arg_spec import ArgSpec, ArgSpecConvertible, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ...dialects.graph.program import print_module
from ...dialects.kernel import Func, Kernel
from ...dialects.scalar import Body
from ...errors import ModelError, UnsupportedError
from ...runtime.cache import key_of
from .steps import Nest

Problem = TypeVar("Problem")
MAX_PARAMETER = 1 << 16


class Declined(Exception):
    """A nest is of a strategy's kind, but cannot use it. The message says why."""


def decline_unless(condition: Any, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True)
class Strategy(ArgSpecConvertible, Generic[Problem]):
    """A way to run a loop nest. Its fields are its parameters, which print as a pass's options."""

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def match(cls, plan: Any, nest: Nest) -> Problem | None:
        """What the other methods need to know, or `None` for a nest of another kind."""

    @classmethod
    def candidates(cls, plan: Any, problem: Problem) -> Iterable[Self]:
        """The configs that are worth timing. The first is the default."""
        yield cls()

    @abstractmethod
    def build(self, plan: Any, problem: Problem) -> Body: ...

    def check(self, plan: Any, problem: Problem) -> None:
        """Declines a config from IR that `build` cannot take."""
        for x in (x for x in fields(self) if type(getattr(self, x.name)) is int):
            is_size = 1 <= getattr(self, x.name) <= MAX_PARAMETER
            decline_unless(is_size, f"{x.name} must be from 1 to {MAX_PARAMETER}")


def kernel_digest(kernel: Kernel) -> str:
    """Equal for kernels that differ in their names alone."""
    return key_of(print_module(Func.of(replace(kernel, name="kernel"))))


def _config_text(configs: Sequence[Strategy[Any]]) -> str:
    return ",".join(str(x.spec(include_default=True)) for x in configs)


@dataclass
class Choices:
    """Picks a strategy for each nest of one kernel, and keeps a record."""

    strategies: Sequence[type[Strategy[Any]]]
    """The fastest first."""
    wanted: list[ArgSpec]
    """Overrides for the first nests."""
    candidates: list[list[Strategy[Any]]] | None = None
    """If it is given, it gains every config that applies to each nest."""
    chosen: list[Strategy[Any]] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)

    @staticmethod
    def parse(config: str) -> list[ArgSpec]:
        try:
            return list(parse_pipeline(config)) if config else []
        except ArgSpecParseError:
            raise ModelError(f"the config {config!r} must read like gemm{{mr=4}}") from None

    @staticmethod
    def alternatives(candidates: Sequence[Sequence[Strategy[Any]]]) -> list[str]:
        """The configs of a kernel that differ from its default in one nest's candidate."""
        defaults = [nest[0] for nest in candidates]
        return [
            _config_text([*defaults[:position], other])
            for position, nest in enumerate(candidates)
            for other in dict.fromkeys(nest[1:])
            if other != nest[0]
        ]

    def _matches(self, plan: Any, nest: Nest) -> Iterator[tuple[type[Strategy[Any]], Any]]:
        for kind in self.strategies:
            try:
                if (problem := kind.match(plan, nest)) is not None:
                    yield kind, problem
            except Declined as reason:
                self.declined.append(f"{kind.name}: {reason}")

    def _overridden(self, plan: Any, nest: Nest, spec: ArgSpec) -> tuple[Strategy[Any], Any]:
        """Parameters that `spec` leaves out keep their defaults."""
        found = next((x for x in self._matches(plan, nest) if x[0].name == spec.name), None)
        if found is None:
            why = next((f" ({x})" for x in self.declined if x.startswith(f"{spec.name}:")), "")
            raise UnsupportedError(f"the strategy {spec.name} does not apply to this nest{why}")
        kind, problem = found
        default = next(iter(kind.candidates(plan, problem))).spec(include_default=True)
        given = default.parameters | spec.normalize_parameter_names().parameters
        try:
            (config := kind.from_spec(ArgSpec(spec.name, given))).check(plan, problem)
        except (ValueError, Declined) as error:
            raise UnsupportedError(f"the config {spec}: {error}") from None
        return config, problem

    def schedule(self, plan: Any, nest: Nest) -> Body | None:
        """`None` if no strategy takes `nest`."""
        if (first := next(self._matches(plan, nest), None)) is None:
            return None
        if self.candidates is not None:
            every = self._matches(plan, nest)
            self.candidates.append([x for kind, of in every for x in kind.candidates(plan, of)])
        if len(self.chosen) < len(self.wanted):
            config, problem = self._overridden(plan, nest, self.wanted[len(self.chosen)])
        else:
            config, problem = next(iter(first[0].candidates(plan, first[1]))), first[1]
        self.chosen.append(config)
        return config.build(plan, problem)

    def record(self) -> dict[str, Any]:
        """The fields `config` and `declined` of the scheduled kernel."""
        return {
            "config": _config_text(self.chosen),
            "declined": tuple(dict.fromkeys(self.declined)),
        }
