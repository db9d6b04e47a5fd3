"""Set up numpyro-phylo in a private environment, and run it.

python3 quickstart.py run FILE            infer trees from an alignment (see run --help)
python3 quickstart.py summarize FILES     diagnose and summarise another program's logs
python3 quickstart.py test [ARGUMENTS]    run the tests, with any arguments of pytest
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VERSION = (ROOT / ".python-version").read_text().strip()
ENVIRONMENT = ROOT / ".quickstart" / f"python{VERSION}"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def interpreter() -> str:
    """Not a later one, for which h5py has no build."""
    if sys.version.startswith(f"{VERSION}."):
        return sys.executable
    return shutil.which(f"python{VERSION}") or sys.exit(
        f"numpyro-phylo needs Python {VERSION}, and this is {sys.version.split()[0]}. Install it, "
        f"as with 'uv python install {VERSION}', and run this command again."
    )


def install() -> None:
    """Build the environment, unless a whole one was built from this very project."""
    receipt = ENVIRONMENT / "installed.txt"
    recipe = (ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)
    digest = hashlib.sha256(recipe).hexdigest()
    if PYTHON.exists() and receipt.exists() and receipt.read_text() == digest:
        return
    python = interpreter()
    print(f"Installing into {ENVIRONMENT}. This takes a minute or two, once.", file=sys.stderr)
    receipt.unlink(missing_ok=True)
    pip = [PYTHON, "-m", "pip", "--disable-pip-version-check", "--quiet"]
    for command in [
        [python, "-m", "venv", "--clear", ENVIRONMENT],
        [*pip, "install", "--editable", ".[test]"],
    ]:
        if subprocess.call(command, cwd=ROOT):
            sys.exit("The install failed, for the reason above. Run this command again to retry.")
    receipt.write_text(digest)


def main(command: str = "", *arguments: str) -> int:
    if command not in ("run", "summarize", "test"):
        print(__doc__)
        return 0 if command in ("-h", "--help") else 2
    install()
    if command != "test":
        line = [str(PYTHON), "-m", "numpyro_phylo.cli", command, *arguments]
        # Taking this process's place lets the command get signals, and save its checkpoint.
        return subprocess.call(line) if os.name == "nt" else os.execv(PYTHON, line)
    # Each worker takes tests in runs, so most of a file's tests share one MCMC compilation.
    workers = "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"
    return subprocess.call([PYTHON, "-m", "pytest", *workers, *arguments], cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
