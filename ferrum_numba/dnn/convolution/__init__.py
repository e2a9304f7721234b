"""Convolutions, plain and transposed, as matrix products whose operands are gathered."""
