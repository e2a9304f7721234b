"""Poisson's equation on a square, solved by preconditioned conjugate gradients and by FFT.

    python examples/poisson.py [points along a side]

The potential is zero on the edges. The discrete sine transform diagonalizes the five-point stencil,
so both methods solve the same linear system, and must agree.
"""

import sys

import numpy as np
import scipy.sparse

import ferrum_numba as fn


def charges(side: int) -> np.ndarray:
    """A positive blob and a smaller negative one, times the area of a cell."""
    y, x = np.meshgrid(*[np.arange(1, side + 1) / (side + 1)] * 2, indexing="ij")
    positive = np.exp(-((x - 0.3) ** 2 + (y - 0.4) ** 2) / 0.01)
    negative = np.exp(-((x - 0.7) ** 2 + (y - 0.6) ** 2) / 0.005)
    return (positive - negative) / (side + 1) ** 2


def by_conjugate_gradients(source: fn.Tensor) -> fn.Tensor:
    side = len(source)
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    laplacian = fn.sparse.csr_array(scipy.sparse.kronsum(line, line, format="csr"))
    potential, info = fn.sparse.cg(
        laplacian, source.ravel(), rtol=1e-10, M=fn.sparse.ic0(laplacian)
    )
    if info:
        sys.exit(f"Conjugate gradients did not converge in {info} iterations.")
    return potential.reshape(side, side)


def by_sine_transform(source: fn.Tensor) -> fn.Tensor:
    side = len(source)
    eigenvalues = fn.asarray(4 * np.sin(np.pi / 2 * np.arange(1, side + 1) / (side + 1)) ** 2)
    spectrum = fn.fft.dstn(source, type=1) / (eigenvalues[:, None] + eigenvalues)
    return fn.fft.idstn(spectrum, type=1)


def main() -> None:
    side = int(sys.argv[1]) if len(sys.argv) > 1 else 255
    source = fn.asarray(charges(side))
    iterated, transformed = by_conjugate_gradients(source), by_sine_transform(source)
    peak = float(abs(transformed).max())
    difference = float(abs(iterated - transformed).max()) / peak
    print(f"Solved for {side} x {side} points on {source.device.name}; the peak is {peak:.3e}.")
    print(f"Relative to it, the two solutions differ by at most {difference:.1e}")
    if not difference < 1e-7:
        sys.exit("They do not agree.")


if __name__ == "__main__":
    main()
