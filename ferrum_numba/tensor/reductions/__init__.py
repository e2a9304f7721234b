"""One engine for reductions over any axes: reducers, passes, and a planner for each back end."""
