"""Cumulative sums and products, in one pass over memory, with the reducers of `reductions`."""
