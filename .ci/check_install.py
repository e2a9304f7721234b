"""Install a wheel, then the last commit by its git URL, and run the example with each."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def check(url: str) -> None:
    """In a new environment and folder, from which the checkout cannot be imported."""
    with tempfile.TemporaryDirectory() as folder:

        def run(program: str, *arguments: str) -> str:
            command = [Path(folder, "env", "Scripts" if os.name == "nt" else "bin", program)]
            environment = os.environ | {"FERRUM_CACHE_DIR": folder, "PYTHONPATH": ""}
            return subprocess.check_output(
                [*command, *arguments], cwd=folder, env=environment, text=True
            )

        venv.create(Path(folder, "env"), with_pip=True)
        run("pip", "install", f"ferrum-numba[cu13] @ {url}")
        shutil.copy(CHECKOUT / "examples/spectrum.py", folder)
        spectrum = run("python", "spectrum.py")
        print(url, run("ferrum-numba", "info"), spectrum, sep="\n")
        if "440.0 Hz" not in spectrum:
            sys.exit("the example did not find the chord's lowest note")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as dist:
        subprocess.check_call([sys.executable, "-m", "build", "--outdir", dist, CHECKOUT])
        (wheel,) = Path(dist).glob("*.whl")
        check(wheel.as_uri())
    # Older versions of pip refuse a git URL that has no host.
    check(CHECKOUT.as_uri().replace("file://", "git+file://localhost"))
