"""The page of `anyshape explain`, and what gathers its data."""
