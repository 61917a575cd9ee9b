"""Chooses between the two schedules of attention, by the number of queries."""

from ....dialects.scalar import Body, When, above
from ...schedule.attention import find_attention
from ...schedule.steps import Nest
from ..plan import Plan
from .decoding import KeyChunks
from .heads import Heads
from .tiles import QueryTiles


def schedule_attention(plan: Plan, nest: Nest) -> Body:
    """Gives nothing unless `nest` is an attention whose heads have fixed widths."""
    found = find_attention(nest)
    if not found or not (heads := Heads.of(plan, found)):
        return ()
    many = above(found.rows[1], plan.tuning.few_rows)
    tiles = () if many.never_holds else QueryTiles(plan, heads).build()
    chunks = () if many.always_holds else KeyChunks(plan, heads).build()
    return (When(many, tiles, chunks),) if tiles and chunks else tiles or chunks
