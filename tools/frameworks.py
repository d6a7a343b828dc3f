"""Installs the training frameworks apart, and tests `leapp init` and `leapp build` on files that they wrote.

python tools/frameworks.py                 # the pinned versions, then the older ones
python tools/frameworks.py -- -k lerobot   # what follows `--` goes to pytest

The environment is kept and reused. It takes about 6 GB.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from versions import ROOT, install, run

CONDA = ["python=3.12", "pytorch=2.13", "torchvision=0.28"]
FRAMEWORKS = [
    "lerobot[diffusion,smolvla]==0.7.1",
    "mjlab==1.6.1",  # It pins rsl_rl 5. `make test` has 6.
    "rl-games==1.6.5",
    "sb3-contrib==2.9.2",
    "skrl==2.1.1",
    "stable-baselines3==2.9.2",
]
OTHER_VERSIONS = {
    "rsl_rl": ["rsl-rl-lib==2.3.3", "rsl-rl-lib==3.1.2", "rsl-rl-lib==4.0.1"],
    "skrl": ["skrl==1.4.3"],
}
NO_TELEMETRY = {"WANDB_MODE": "disabled", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


def passes(python, tests, arguments, ahead=""):
    command = [python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *tests, *arguments]
    status = subprocess.run(command, cwd=ROOT, env=os.environ | NO_TELEMETRY | {"PYTHONPATH": str(ahead)}).returncode
    return status in (0, 5)  # 5 is for a `-k` that selects none of these.


def main():
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=ROOT / ".versions/frameworks", help="the environment's")
    folder, arguments = parser.parse_args(sys.argv[1:split]).folder.resolve(), sys.argv[split + 1 :]
    if not shutil.which("micromamba"):
        parser.error("this needs micromamba: https://mamba.readthedocs.io")
    python, tests = install(folder, CONDA, FRAMEWORKS), ROOT / "tests/frameworks"
    results = {"pinned versions": passes(python, sorted(tests.glob("test_*.py")), arguments)}
    for name, packages in OTHER_VERSIONS.items():
        for package in packages:
            if not (apart := folder / "others" / package).exists():
                run(python, "-m", "pip", "install", "--quiet", "--no-deps", "--target", apart, package)
            results[package] = passes(python, [tests / f"test_{name}.py"], arguments, apart)
    print(*(f"{name}: {'pass' if passed else 'FAIL'}" for name, passed in results.items()), sep="\n")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
