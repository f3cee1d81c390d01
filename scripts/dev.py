"""Set up .venv if it is missing or out of date, then do one job in it. Needs only Python 3.11+.

quick   run the first benchmark
test    run the tests; further arguments go to pytest
lint    run ruff, mypy and the check of the import order
"""

import argparse
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
JOBS = {
    "quick": [["optimizerbench", "run", "quick", "--out", "results/quick"]],
    "test": [["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
}


def call(program: str, *args: str) -> None:
    if code := subprocess.call([BIN / program, *args], cwd=ROOT):
        sys.exit(code)


def set_up(target: str) -> None:
    constraints = ROOT / "scripts" / "constraints.txt"
    wanted = (ROOT / "pyproject.toml").read_bytes() + constraints.read_bytes() + target.encode()
    stamp = BIN.parent / f"installed-{hashlib.sha256(wanted).hexdigest()[:12]}"
    if not stamp.exists():
        if not list(BIN.glob("pip*")):
            venv.create(BIN.parent, with_pip=True)
        print("Installing into .venv, which takes a few minutes once", file=sys.stderr)
        call("python", "-m", "pip", "install", "-q", "-c", str(constraints), "-e", target)
        stamp.touch()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=JOBS)
    args, rest = parser.parse_known_args()
    set_up("." if args.job == "quick" else ".[dev]")
    for command in JOBS[args.job]:
        call(*command, *rest)


if __name__ == "__main__":
    main()
