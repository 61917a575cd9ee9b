"""Decides which ops share a kernel. It changes nothing.

Ops are visited from last to first. Each use of a value is an access: the index, in terms of a
kernel's loops, at which the value is wanted. An op joins its users' kernel if computing it at
those indices repeats no real work, and otherwise starts a kernel of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cinn, scalar
from ...dialects.cinn import Role
from ...dialects.cinn.repeats import is_input
from ...dialects.graph.graph import MAX_JOINED
from ...dialects.interfaces import PrimitiveInterface
from ...dialects.scalar import Axes, Buffer, Reduce, Scalar
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, Shape
from ...shape_infer.prover import Prover
from ...shape_infer.rules import linearize

MAX_ACCESSES = 4
"""How often one kernel may repeat an op, as a norm does in each of its passes over a row."""
MAX_VIEW_ACCESSES = 64
MAX_OPS = 160
MAX_CASES = 4
MIN_ROW = 8
MAX_SERIAL = 1 << 14
"""A reduction of more elements to a single one gets a kernel of its own, which can use threads."""

_FREE = (Role.MEMORY, Role.SOURCE, Role.VIEW, Role.ENCODING)
_AFFINE = (scalar.Opcode.SUBTRACT, scalar.Opcode.MULTIPLY)


@dataclass(eq=False)
class Cluster:
    """The ops of one kernel, last first. Its loops run over the shape of its roots."""

    roots: list[PrimitiveInterface]
    ops: list[PrimitiveInterface] = field(default_factory=list)
    roles: set[Role] = field(default_factory=set)
    levels: set[frozenset[str]] = field(default_factory=set)
    """The loops outside which something is computed. Each must contain the smaller ones."""


@dataclass(frozen=True)
class Access:
    cluster: Cluster
    index: Shape
    loops: Axes
    guarded: bool = False
    summed: Shape | None = None
    """The axes of a contraction that reads the value. It needs constant strides along them."""
    reduced: frozenset[str] = frozenset()
    """Those of the axes of `loops` that belong to reductions. The others are spatial."""
    share: float = field(default=1.0, compare=False)
    """For about what part of the loops' iterations the guards let the value be read."""


@lru_cache(maxsize=1024)
def prover_in(loops: Axes) -> Prover:
    return Prover(dict(loops))


class _Probe:
    """An operand that notes where it is read."""

    def __init__(self, value: SSAValue) -> None:
        self.shape, self.dtype = type_of(value).data
        self.indices: list[Shape] = []

    def __getitem__(self, index: Sequence[Dim]) -> Scalar:
        return self.read(index)

    def locate(self, places: Sequence[Dim | Scalar]) -> tuple[Shape, Scalar]:
        return scalar.Stored(Buffer("probe", self.dtype), self.shape).locate(places)

    def read(self, index: Sequence[Dim], dynamic: Scalar | None = None) -> Scalar:
        self.indices.append(tuple(index))
        return scalar.load(Buffer("probe", self.dtype.working), 0)

    def write(
        self, index: Sequence[Dim], value: Scalar, dynamic: Scalar | None = None
    ) -> scalar.Store:
        return scalar.Store(Buffer("probe", DType.bool), 0, value)


def _own_loops(index: Shape, shape: Shape) -> Axes:
    return tuple((axis, extent) for axis, extent in zip(index, shape) if dx.is_symbol(axis))


def _reads(op: PrimitiveInterface, access: Access) -> list[tuple[int, Access]]:
    """The accesses to its operands that computing `op` for `access` makes."""
    if isinstance(op, cinn.Elementwise):
        return [(n, access) for n in range(len(op.operands))]
    if not op.operands:
        return []
    probes = list(map(_Probe, op.operands))
    if op.role is Role.OPAQUE:
        op.compute(_Probe(op.results[0]), *probes, **op.attrs)
        return [
            (n, Access(access.cluster, index, _own_loops(index, x.shape)))
            for n, x in enumerate(probes)
            for index in x.indices
        ]
    value = op.compute(access.index, *probes, **op.attrs)
    if op.role in (Role.REDUCTION, Role.CONTRACTION):
        inner: Axes = value.loops if isinstance(value, Reduce) else ()
        outer = tuple(p for p in access.loops if p[0].symbols <= scalar.axes_in(access.index))
        reduced = (access.reduced & scalar.axes_in(dict(outer))) | scalar.axes_in(dict(inner))
        summed = tuple(dict(inner)) if op.role is Role.CONTRACTION else None
        access = replace(access, loops=outer + inner, summed=summed, reduced=reduced)
    simplify = prover_in(access.loops).simplify
    shares = [access.share] * len(probes)
    if op.role is Role.GUARDED:
        access, whole = replace(access, guarded=True), max(dx.hint(op.type.size), 1)
        shares = [access.share * dx.hint(type_of(x).size) / whole for x in op.operands]
    return [
        (n, replace(access, index=tuple(map(simplify, index)), share=shares[n]))
        for n, x in enumerate(probes)
        for index in x.indices
    ]


def keeps_order(index: Shape, shape: Shape, root: Shape) -> bool:
    """Whether a tensor of `shape`, read at `index`, is a reshape of the kernel's own."""
    loops, own = scalar.spatial_axes(root)
    gap = linearize(index, shape) - linearize(own, root)
    return (
        dx.product(shape) == dx.product(root)
        and dx.without_mod(prover_in(loops).simplify(gap)) == 0
    )


def _is_epilogue(op: PrimitiveInterface, access: Access) -> bool:
    """Whether the kernel can run in the contraction `op`'s loops, and still store whole rows."""
    root = access.cluster.roots[0].type.shape
    loops, _ = scalar.spatial_axes(root)
    used = [(i, n) for i, n in zip(access.index, op.type.shape) if n != 1]
    permuted = len(used) == len(loops) and set(used) == set(loops) and used[-1:] == list(loops[-1:])
    return access.loops == loops and (permuted or keeps_order(access.index, op.type.shape, root))


def _widens_input(op: PrimitiveInterface) -> bool:
    """Whether `op` only widens the halves of an input or a state. Storing them would cost more."""
    if not isinstance(op, cinn.Cast):
        return False
    x = op.operands[0]
    is_state = isinstance(x.owner, cinn.Slice) and isinstance(
        x.owner.operands[0].owner, cinn.Update
    )
    return (is_state or is_input(x)) and type_of(x).dtype.working is op.type.dtype


def _is_known_code(op: PrimitiveInterface) -> bool:
    """Whether `op` is one number that stands for all scales or zeros of an encoded weight."""
    users = (use.operation for use in op.results[0].uses)
    is_encoding = all(isinstance(x, cinn.Decode | cinn.BlockProduct) for x in users)
    return isinstance(op, cinn.Fill) and is_encoding


def _dequantizes(op: Operation | Block, steps: int = 2) -> bool:
    """Whether `op` makes narrow integers into floats, in a cast and up to `steps` ops on numbers.

    Repeating that in each reader costs less than storing the floats would.
    """
    if isinstance(op, cinn.Cast):
        source = type_of(op.operands[0]).dtype
        return source.is_integer and source.size <= 2 and op.type.dtype is DType.f32
    if not steps or not isinstance(op, cinn.Elementwise) or op.opcode not in _AFFINE:
        return False
    x, number = (y.owner for y in op.operands)
    return isinstance(number, cinn.Fill) and _dequantizes(x, steps - 1)


def is_repeated_by_readers(op: PrimitiveInterface) -> bool:
    """Whether `op` costs less in each kernel that reads it than it would to store."""
    return op.role in _FREE or isinstance(op, cinn.Pad) or _widens_input(op) or _dequantizes(op)


def _needs_last_axis(op: Operation) -> bool:
    """Whether `op` reads whole rows of channels from a window, or from places that data picks."""
    if isinstance(op, cinn.Gather):
        reads_rows = op.props.follow[-1] == op.type.rank - 1
    else:
        reads_rows = isinstance(op, cinn.Reduce) and isinstance(op.operands[0].owner, cinn.Window)
    shape = type_of(op.results[0]).shape if reads_rows else ()
    return len(shape) > 2 and dx.hint(shape[-1]) >= MIN_ROW


def _keeps_last_axis(op: Operation) -> bool:
    if isinstance(op, cinn.Reduce | cinn.Reshape | cinn.Concat):
        return op.type.shape[-1:] == type_of(op.operands[0]).shape[-1:]
    return isinstance(op, cinn.Elementwise)


class Planner:
    """`refusals` says, for each op that starts a kernel, why it did not join its users."""

    def __init__(self, ops: Sequence[Operation], stored: Iterable[SSAValue]) -> None:
        self.clusters: list[Cluster] = []
        self.aliases: set[Operation] = set()
        self.refusals: dict[Operation, str] = {}
        self._ops = ops
        self._stored = dict.fromkeys(stored, "it is needed in memory")
        self._accesses: dict[SSAValue, dict[Access, None]] = {}
        self._statistics: set[Operation] = set()
        """Reductions, and the small values that are computed from them."""
        for op in ops:
            follows = any(x.owner in self._statistics for x in op.operands)
            if isinstance(op, cinn.Reduce) or (
                follows and isinstance(op, cinn.Elementwise | cinn.Reshape)
            ):
                self._statistics.add(op)
        self._gathered = {op.type.shape for op in ops if isinstance(op, cinn.Gather)}
        self._along_last: set[Operation] = set()
        """Ops that are only fast with vectors along their last axis, and what follows them."""
        for op in ops:
            follows = any(x.owner in self._along_last for x in op.operands)
            if _needs_last_axis(op) or (follows and _keeps_last_axis(op)):
                self._along_last.add(op)

    def start(self, roots: list[PrimitiveInterface]) -> None:
        """Begins a kernel that stores `roots`, which have one shape."""
        self.clusters.append(cluster := Cluster(roots))
        loops, index = scalar.spatial_axes(roots[0].type.shape)
        for root in roots:
            self._accesses[root.results[0]] = {Access(cluster, index, loops): None}

    def run(self) -> Planner:
        for op in reversed(self._ops):
            if not isinstance(op, PrimitiveInterface):
                continue
            value = op.results[0]
            if op.role is Role.MEMORY or (
                value not in self._accesses and value not in self._stored
            ):
                continue
            if reason := self._stored.get(value) or self._refusal(op, list(self._accesses[value])):
                self.refusals[op] = reason
                if isinstance(op, cinn.Reshape):
                    self.aliases.add(op)
                    self._stored[op.operands[0]] = reason
                    continue
                self.start([op])
            self._absorb(op, list(self._accesses.pop(value)))
        return self

    def _absorb(self, op: PrimitiveInterface, accesses: list[Access]) -> None:
        for cluster in dict.fromkeys(access.cluster for access in accesses):
            cluster.ops.append(op)
            cluster.roles.add(op.role)
        turns = isinstance(op, cinn.Transpose) and op.props.perm[-1] != op.type.rank - 1
        if turns and op.operands[0].owner in self._along_last:
            self._stored[op.operands[0]] = "its users read it in another order"
        for n in op.in_memory:
            self._stored[op.operands[n]] = "it is indexed by data"
        for access in accesses:
            for n, read in _reads(op, access):
                self._accesses.setdefault(op.operands[n], {})[read] = None

    def _refusal(self, op: PrimitiveInterface, accesses: list[Access]) -> str | None:
        contracted = [access for access in accesses if access.summed is not None]
        if contracted and op.role not in (Role.VIEW, Role.ENCODING) and not _is_known_code(op):
            return "a matrix product reads its operands from memory"
        for access in contracted if op.operands else ():
            index = _reads(op, access)[0][1].index
            if any(dx.stride_along(i, k) is None for i in index for k in access.summed or ()):  # pyright: ignore[reportArgumentType]
                return "a matrix product needs constant strides"
        if is_repeated_by_readers(op):
            most = max(
                sum(a.cluster is b.cluster for b in accesses) for a in accesses[:MAX_VIEW_ACCESSES]
            )
            return "it is read at too many places" if most > MAX_VIEW_ACCESSES else None
        cluster = accesses[0].cluster
        if op.role is Role.OPAQUE:
            return "it has loops of its own"
        if any(access.cluster is not cluster for access in accesses):
            return "several kernels use it"
        is_wide = isinstance(op, cinn.Concat) and len(op.operands) >= MAX_JOINED
        if len(cluster.ops) > MAX_OPS or (is_wide and Role.GUARDED in cluster.roles):
            return "its users' kernel is large already"
        if op.role in (Role.REDUCTION, Role.CONTRACTION):
            if reason := _loop_refusal(op, accesses):
                return reason
        elif len({access.index for access in accesses}) > MAX_ACCESSES:
            return "it is read at too many places"
        return self._repetition(op, accesses)

    def _repetition(self, op: PrimitiveInterface, accesses: list[Access]) -> str | None:
        """Why joining would compute elements of `op` many times, if it would."""
        cluster = accesses[0].cluster
        levels = set(cluster.levels)
        for access in accesses:
            free = scalar.axes_in(access.index)
            names = [str(name) for name, _ in access.loops]
            count = dx.product(n for name, n in access.loops if str(name) in free)
            if dx.hint(count) * access.share > 1.5 * dx.hint(op.type.size):
                return "each element is read many times"
            leading = free == set(names[: len(free)])
            spatial = free.isdisjoint(access.reduced)
            if not leading and _is_shared_by_cases(op, access):
                continue
            samples = cluster.roots[0].type.shape in self._gathered
            if not leading and samples and _is_shared_by_planes(op, access):
                continue
            if not leading and not (
                spatial and op in self._statistics and Role.OPAQUE not in cluster.roles
            ):
                return "it is broadcast along outer axes"
            if spatial and len(free) < len(names):
                levels.add(free)
        chain = sorted(levels, key=len)
        if not all(a <= b for a, b in itertools.pairwise(chain)):
            return "its users' kernel reduces along other axes"
        cluster.levels = levels
        return None


def _is_shared_by_cases(op: PrimitiveInterface, access: Access) -> bool:
    """Whether `op` is cheap, and repeated only along the short axes of a stack.

    A schedule writes those out, and the cases then share it.
    """
    free = scalar.axes_in(access.index)
    repeats = dx.product(n for name, n in access.loops if not name.symbols <= free)
    is_sum = isinstance(op, cinn.Elementwise) and op.opcode in (*_AFFINE, scalar.Opcode.ADD)
    is_cheap = is_sum or isinstance(op, cinn.Concat)
    is_stacked = access.guarded and not access.reduced and isinstance(repeats, int)
    return (
        is_cheap
        and is_stacked
        and dx.hint(repeats) <= MAX_CASES
        and dx.hint(repeats) * access.share <= 1.5
    )


def _is_shared_by_planes(op: PrimitiveInterface, access: Access) -> bool:
    """Whether `op` is repeated only for the few channels of a picture that a gather samples.

    A schedule writes those out, and they then share their positions and weights.
    """
    free, (last, _) = scalar.axes_in(access.index), access.loops[-1]
    repeats = dx.product(n for name, n in access.loops if not name.symbols <= free)
    is_few = isinstance(repeats, int) and repeats <= MAX_CASES and last.symbols <= free
    is_plain = access.cluster.roles <= {Role.ELEMENTWISE, Role.VIEW, Role.SOURCE}
    return is_few and is_plain and isinstance(op, cinn.Elementwise)


def _loop_refusal(op: PrimitiveInterface, accesses: list[Access]) -> str | None:
    access, cluster = accesses[0], accesses[0].cluster
    if any(a.index != access.index or a.guarded for a in accesses):
        return "it is read at several places, or under a condition"
    if cluster.roles & {Role.CONTRACTION, Role.OPAQUE}:
        return "its users' kernel has other loops to follow"
    if op.role is Role.CONTRACTION:
        if Role.REDUCTION in cluster.roles or not all(_is_epilogue(op, a) for a in accesses):
            return "its users read it in another order"
    elif op.type.size == 1 and dx.bounds(type_of(op.operands[0]).size)[1] > MAX_SERIAL:
        return "a long reduction needs threads of its own" if access.loops else None
    elif scalar.axes_in(access.index) & access.reduced:
        return "it would be nested in another reduction"
    return None


def accesses_to(x: SSAValue, ops: Sequence[Operation], results: Sequence[SSAValue]) -> list[Shape]:
    """The indices at which the kernel of `ops` reads the outer value `x`."""
    planner = Planner(ops, ())
    planner.start([y.owner for y in results if isinstance(y.owner, PrimitiveInterface)])
    return [access.index for access in planner.run()._accesses.get(x, ())]


def fits_one_kernel(ops: Sequence[Operation], results: Sequence[SSAValue]) -> bool:
    """Whether the planner would put all of `ops` into one kernel that stores `results`."""
    roots = [x.owner for x in results if isinstance(x.owner, PrimitiveInterface) and x.owner in ops]
    if not all(isinstance(op, PrimitiveInterface) for op in ops) or len(set(roots)) < max(
        len(results), 1
    ):
        return False
    if len({root.type.shape for root in roots}) > 1 or any(x.role is Role.MEMORY for x in roots):
        return False
    planner = Planner(ops, ())
    planner.start(roots)
    refusals = planner.run().refusals
    return not refusals or (
        len(roots) == 1 and list(refusals) == roots == [ops[-1]] and roots[0].role is Role.OPAQUE
    )
