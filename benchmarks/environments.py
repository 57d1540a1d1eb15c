"""Makes the benchmarks' two environments, or brings them up to date. Run it with Python 3.15, and python3.14 on PATH.

The benchmarks run in one, which holds tnbayes and most peers. The other holds those that have no build for 3.15,
and NGBoost, which needs pandas 2. `worker.py` calls them.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
MAIN, OLDER = FOLDER / ".venv", FOLDER / ".venv-3.14"


def python_of(environment):
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def make(environment, python, *requirements):
    subprocess.run([python, "-m", "venv", environment], check=True)
    install = [python_of(environment), "-m", "pip", "install", "--quiet", "--upgrade", *requirements]
    subprocess.run(install, check=True, cwd=FOLDER.parent)


if __name__ == "__main__":
    make(OLDER, shutil.which("python3.14") or sys.exit("python3.14 is not on PATH."), "--group", "older-peers")
    make(MAIN, sys.executable, "--group", "peers", "--editable", ".[dask,plot]")
    print(f"Run the benchmarks with {python_of(MAIN)}")
