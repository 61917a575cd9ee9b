"""From scheduled kernels and host functions to the loop dialects.

One function is written by a few objects, each of which uses those above it in this table.

| Object | Job |
|---|---|
| `Code` | appends ops to a block |
| `Scopes` | places each value: loop-invariant code motion and common subexpressions |
| `Sizes` | computes a `DimExpr`, and runs loops over ranges of them |
| `Memory` | picks the loads and stores for a stride and a mask |
| `Reductions` | accumulates over loops, in lanes or across them |
| `Expressions` | turns a `Scalar` into a scalar or a vector |
| `Statements` | turns a kernel's body into loops and stores |
"""
