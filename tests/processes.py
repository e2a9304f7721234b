"""Running a script in a fresh Python."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(script, cwd=ROOT, **environment):
    """The arguments of `subprocess.run` or `Popen`."""
    return {
        "args": [sys.executable, "-c", textwrap.dedent(script)],
        "cwd": cwd,
        "env": os.environ | {name: str(value) for name, value in environment.items()},
        "stdout": subprocess.PIPE,
        "text": True,
    }


def output_of(script, **options):
    return subprocess.run(**python(script, **options), check=True, timeout=300).stdout.strip()
