"""The two ways to quantise a program: to an error budget, and to one format of weights."""

from __future__ import annotations

import math
import numbers
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import cinn, host
from ..dialects.function import STATE, entry_function, graph_functions, lowered_entry
from ..dialects.graph.program import Program, with_module
from ..dialects.sym import type_of
from ..driver import compiler, pipeline
from ..errors import InputError, UnsupportedError
from ..lowering.cpu.families import Cpu, cpu_named
from ..runtime.dtypes import DType
from ..runtime.executable import release_memory, thread_count
from ..shape_infer import dim_expr as dx
from ..transforms.differentiation import DropGradientMarksPass
from ..transforms.precision.formats import FORMATS, WeightFormat
from ..transforms.precision.views import Views
from ..transforms.precision.weights import MIN_TABLE, NarrowWeightsPass
from ..transforms.rewriting import ops_of, remove_unused
from . import report
from .calibration import Statistics, gather_statistics
from .layers import Array, Layer, layers_of
from .metrics import Metric, Outputs, error_of, relative_errors
from .probes import Probe
from .progress import Progress
from .report import LayerReport
from .rewriting import Rewriter, parameter_names
from .rounding import Rounded, channel_peaks, round_weight, smoothing_factors
from .samples import Sample, checked_samples, split
from .schemes import Scheme, Work
from .search import Option, Plan, affordable, ordered_steps, plan_of
from .simulation import Setting, Simulation

MAX_PROBE_SAMPLES, MAX_PROBE_COST = 8, 6e9
"""Each option's own error is measured on as many samples as stay within both, and at least one."""
MAX_ATTEMPTS = 5
"""The compiles of candidates. One is enough unless the simulation flattered it."""
MAX_WEIGHT = 1e30


class _Job:
    """A program's primitives and layers, and the samples that it is quantised on."""

    def __init__(
        self, program: Program, calls: Any, threads: int | None, progress: Progress
    ) -> None:
        if _is_lowered(program):
            raise UnsupportedError("quantize needs a program that is not lowered or bound to state")
        self.program, self.threads, self.progress = program, threads, progress
        with compiler.compiling():
            passes = [*pipeline.to_primitives(), DropGradientMarksPass()]
            self.module = compiler.primitives_of(program, passes)
            self.layers = layers_of(self.module)
        self.samples = checked_samples(entry_function(self.module), calls)
        self.weights = compiler.with_derived(program.weights, self.module)

    def weight(self, position: int) -> Array | None:
        """None if it is too large to scale, or not finite."""
        array = self.layers[position].weight_array(self.weights)
        return array if max(array.max(), -array.min()) < MAX_WEIGHT else None

    def statistics(self, wanted: Sequence[int], samples: Sequence[Sample]) -> dict[int, Statistics]:
        found = gather_statistics(
            self.module, wanted, self.program.weights, samples, self.threads, self.progress
        )
        release_memory()
        return found

    def rewritten(self, choices: Iterable[tuple[int, Scheme, Rounded]]) -> Program:
        module, rewriter = self.module.clone(), Rewriter(self.weights)
        layers = layers_of(module)
        for position, scheme, weight in choices:
            rewriter.rewrite(layers[position], scheme, weight)
        remove_unused(module)
        return self.program_of(module, rewriter.weights)

    def program_of(self, module: ModuleOp, new: Mapping[str, Array]) -> Program:
        """It has the `new` weights, and none that has been replaced."""
        replaced = parameter_names(self.module) - parameter_names(module)
        result, given = with_module(self.program, module), self.program.weights
        result.weights = {name: given[name] for name in given if name not in replaced} | dict(new)
        return result

    def record(self, result: Program, rows: Mapping[int, tuple[str, float | None]]) -> Program:
        """`rows` has the precision and the share of each layer that changed."""
        report.record(
            result.module,
            (
                LayerReport(x.name, *rows.get(n, (type_of(x.weight).dtype.value, 0.0)))
                for n, x in enumerate(self.layers)
            ),
        )
        return result


def _is_lowered(program: Program) -> bool:
    module = program.module
    is_packed = any(isinstance(x, cinn.Panels | host.Func) for x in module.walk())
    is_bound = any(STATE in x.attributes for x in graph_functions(module))
    return is_packed or is_bound or lowered_entry(module) is not None


def _source_name(value: SSAValue) -> str | None:
    source = Views.behind(value).source.owner
    return source.props.name if isinstance(source, cinn.Parameter) else None


def _to_format(job: _Job, form: WeightFormat) -> Program:
    """What `compile(weights=)` does, with better codes. Tables are left to its pass."""
    gathered = (x.operands[0] for x in ops_of(job.module, cinn.Gather))
    tables = {_source_name(x) for x in gathered if dx.hint(type_of(x).size) >= MIN_TABLE} - {None}
    deep = [n for n, x in enumerate(job.layers) if x.shape.channels >= form.block]
    wanted = [n for n in deep if _source_name(job.layers[n].weight) not in tables]
    statistics = job.statistics(wanted, job.samples)
    result = job.rewritten(
        (n, form, round_weight(weight, form, statistics.pop(n, None)))
        for n in job.progress.each("rounding layer", wanted)
        if (weight := job.weight(n)) is not None
    )
    job.progress.show("rounding the tables")
    module = pipeline.run_passes([NarrowWeightsPass(form=form)], result.module)
    weights = compiler.with_derived(result.weights, module)
    for recipe in [x for x in module.ops if isinstance(x, cinn.Derive)]:
        module.body.block.erase_op(recipe)
    result = job.program_of(module, {x: weights[x] for x in sorted(parameter_names(module))})
    return job.record(result, {n: (form.name if n in wanted else "int8", None) for n in deep})


class _BudgetSearch:
    """Holds every option of every layer, and the simulation that tries them."""

    def __init__(
        self, job: _Job, savings: Mapping[int, Mapping[Scheme, float]], metric: Metric | None
    ) -> None:
        self.job, self.metric = job, metric
        calibration, self.held_out = split(job.samples)
        weights = {n: x for n in savings if (x := job.weight(n)) is not None}
        statistics = job.statistics(list(weights), calibration)
        smoothings = _smoothings(job.layers, weights, statistics)
        self.savings = {n: savings[n] for n in weights}
        self.rounded = {
            (n, scheme): round_weight(weights[n], scheme, statistics.get(n), smoothings.get(n))
            for n in job.progress.each("rounding layer", list(weights))
            for scheme in savings[n]
        }
        del statistics
        job.progress.show("compiling the simulation")
        exact = {n: Setting.of(job.layers[n], x) for n, x in weights.items()}
        self.simulation = Simulation(job.module, exact, job.program.weights, job.threads)
        self.exact = [self.simulation.run(x, {}) for x in self.held_out]

    def _simulated(self, choices: Iterable[tuple[int, Scheme]], count: int) -> Iterable[Outputs]:
        changes = {
            n: Setting.rounded(self.job.layers[n], scheme, self.rounded[n, scheme])
            for n, scheme in choices
        }
        return (self.simulation.run(x, changes) for x in self.held_out[:count])

    def options(self, position: int, count: int) -> list[Option]:
        """Each is measured alone, on `count` samples."""
        found = []
        for scheme, saving in self.savings[position].items():
            outputs = list(self._simulated([(position, scheme)], count))
            errors = relative_errors(self.exact, outputs)
            errors = errors or [error_of(self.exact, outputs, self.metric)]
            found.append(Option(position, scheme, saving, sum(x * x for x in errors)))
        return found

    def simulated_error(self, plan: Plan) -> float:
        self.job.progress.show(f"trying {len(plan)} narrow layers")
        choices = [(n, x.scheme) for n, x in plan.items()]
        return error_of(self.exact, self._simulated(choices, len(self.held_out)), self.metric)

    def program(self, plan: Plan) -> Program:
        choices = [(n, x.scheme, self.rounded[n, x.scheme]) for n, x in sorted(plan.items())]
        total = sum(x.variance for x in plan.values()) or 1
        rows = {n: (x.scheme.name, round(x.variance / total, 6)) for n, x in plan.items()}
        return self.job.record(self.job.rewritten(choices), rows)

    def true_error(self, program: Program) -> float:
        """Integer results are the same on every CPU, so this one can judge for another."""
        self.job.progress.show("compiling the result")
        executable = Probe(program.module).compile(program.weights, self.job.threads)
        return error_of(self.exact, (x.run(executable) for x in self.held_out), self.metric)

    def within(self, budget: float, steps: list[Option]) -> Program | None:
        target = budget
        for attempt in range(MAX_ATTEMPTS):
            steps = affordable(steps, lambda plan: self.simulated_error(plan) <= target)  # noqa: B023
            if not steps:
                break
            error = self.true_error(program := self.program(plan_of(steps)))
            if error <= budget:
                return program
            target *= max(budget / error, 0.5) * 0.98
            steps = steps[: len(steps) - 1 if attempt < 2 else len(steps) // 2]
        return None


def _smoothings(
    layers: Sequence[Layer], weights: Mapping[int, Array], statistics: Mapping[int, Statistics]
) -> dict[int, Array]:
    """Layers with one input get the same factors."""
    readers = defaultdict(list)
    for position in statistics:
        readers[layers[position].input_key].append(position)
    found = {}
    for positions in readers.values():
        peaks = [channel_peaks(weights[n]) for n in positions]
        found |= dict.fromkeys(positions, smoothing_factors(statistics[positions[0]], peaks))
    return found


def _to_budget(job: _Job, budget: float, metric: Metric | None, cpu: Cpu) -> Program | str:
    """The result, or why there is none."""
    if metric is None and not any(DType.of(x.dtype).is_float for x in job.program.outputs):
        raise InputError("the program has no float output to measure\n  help: give a metric=")
    readers, sizes = Counter(x.input_key for x in job.layers), [x.sizes for x in job.samples]
    work = [Work.of(x, sizes, readers[x.input_key]) for x in job.layers]
    savings = {n: found for n, x in enumerate(work) if (found := x.savings(cpu))}
    if not savings:
        return f"no product or convolution would be faster in less precision on {cpu.name}"
    search = _BudgetSearch(job, savings, metric)
    count = int(np.clip(MAX_PROBE_COST // sum(x.float_cost() for x in work), 1, MAX_PROBE_SAMPLES))
    positions = job.progress.each("measuring layer", list(search.savings))
    steps = ordered_steps([search.options(n, count) for n in positions])
    if (found := search.within(budget, steps)) is not None:
        return found
    cause = f"no narrower layer keeps the error within {budget:g}"
    if not steps:
        return cause
    least = search.simulated_error(plan_of([min(steps, key=lambda x: x.variance)]))
    return f"{cause}: the most harmless one gives about {least:.2g}"


def _check_options(max_error: Any, metric: Any, weights: Any) -> None:
    if (max_error is None) == (weights is None):
        raise InputError(
            'give either max_error= or weights=, such as max_error=0.02 or weights="int4"'
        )
    if weights is not None and (not isinstance(weights, str) or weights not in FORMATS):
        raise InputError(f"there is no weights={weights!r}: choose from {', '.join(FORMATS)}")
    is_number = isinstance(max_error, numbers.Real) and not isinstance(max_error, bool)
    if max_error is not None and not (is_number and 0 <= float(max_error) < math.inf):
        raise InputError(f"max_error must be a finite number from 0 up, not {max_error!r}")
    if metric is not None and not callable(metric):
        raise InputError(f"metric must be a function of both results, not {metric!r}")
    if metric is not None and max_error is None:
        raise InputError("metric= needs max_error=")


def quantize_program(
    program: Program,
    samples: Any,
    *,
    max_error: float | None,
    metric: Metric | None,
    weights: str | None,
    cpu: str,
    threads: int | None,
) -> Program:
    """See `anyshape.quantize`."""
    _check_options(max_error, metric, weights)
    target, threads = cpu_named(cpu), thread_count(threads)
    with Progress() as progress, pipeline.deep_recursion():
        job = _Job(program, samples, threads, progress)
        if max_error is not None:
            found = _to_budget(job, float(max_error), metric, target)
        else:
            found = _to_format(job, FORMATS[str(weights)])
    if isinstance(found, Program):
        return found
    warnings.warn(f"{found}, so the program is unchanged", stacklevel=3)
    return program
