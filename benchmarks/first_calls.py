"""Run in a new process by `startup`: times the import and the first FFTs, and prints them."""

import json
import sys
from time import perf_counter


def main(device: str) -> None:
    start = perf_counter()
    import numpy as np

    import ferrum_numba as fn

    imported = perf_counter()
    seconds = {"import": imported - start}
    for name, n in (("first", 1024), ("another", 1000)):
        start = perf_counter()
        x = np.zeros((16, n), np.complex64)
        x[:, 0] = 1
        x = fn.asarray(x, device=device)
        seconds[f"{name}_upload"] = perf_counter() - start
        spectrum = fn.fft.fft(x).numpy()
        seconds[name] = perf_counter() - start
        np.testing.assert_allclose(spectrum, 1, atol=1e-5)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(sys.argv[1])
