"""The strategies for an attention."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from ....dialects.scalar import Body, When, above
from ....runtime.dtypes import DType
from ...schedule.attention import Attention
from ...schedule.steps import Nest
from ...schedule.strategy import Strategy, decline_unless
from ..gemm.microkernels import MAX_ROWS
from ..plan import Plan
from .decoding import KeyChunks
from .heads import Heads
from .tiles import QueryTiles


@dataclass(frozen=True)
class FlashAttention(Strategy[Heads]):
    """An online softmax over blocks of `keys`, for tasks of `queries`.

    A few queries, as in decoding, split the keys between the threads in `chunk`s instead.
    """

    name = "flash-attention"

    mr: int
    queries: int
    keys: int
    chunk: int

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Heads | None:
        return (found := Attention.of(nest)) and Heads.of(plan, found)

    @classmethod
    def candidates(cls, plan: Plan, problem: Heads) -> Iterator[Self]:
        tuning = plan.tuning
        keys = tuning.block_scores // plan.nr() // tuning.mr * tuning.mr
        queries = tuning.query_bytes // (max(problem.depth + problem.width, 64) * DType.f32.size)
        yield (first := cls(tuning.mr, queries, keys, tuning.chunk_keys))
        yield replace(first, mr=first.mr - 2)
        yield replace(first, queries=first.queries // 2, chunk=first.chunk // 2)
        yield replace(first, queries=first.queries * 2, chunk=first.chunk * 2)
        yield from (replace(first, keys=n) for n in (keys // 2, keys * 2))

    def check(self, plan: Plan, problem: Heads) -> None:
        super().check(plan, problem)
        decline_unless(self.mr <= MAX_ROWS, f"mr must be at most {MAX_ROWS}")

    def build(self, plan: Plan, problem: Heads) -> Body:
        many, tiles, chunks = above(problem.attention.rows[1], plan.tuning.small_m), (), ()
        if not many.never_holds:
            tiles = QueryTiles(plan, problem, self.mr, self.queries, self.keys).build()
        if not many.always_holds:
            chunks = KeyChunks(plan, problem, self.chunk).build()
        return (When(many, tiles, chunks),) if tiles and chunks else tiles or chunks
