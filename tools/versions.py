"""Builds the examples and runs the tracer's tests on other versions of Python, torch and the other dependencies.

python tools/versions.py                    # oldest, isaac and newest
python tools/versions.py newest -- -k lstm  # one set-up; what follows `--` goes to pytest

micromamba supplies each Python with a CPU build of torch, and pip the rest. The environments are kept and reused.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
FLOORS = dict(re.findall(r'"([\w-]+)>=([\d.]+)', re.search(r"^dependencies = \[.*?^\]", PROJECT, re.M | re.S)[0]))
OLDEST_PYTHON = re.search(r'requires-python = ">=([\d.]+)"', PROJECT)[1]

# What micromamba installs, and the versions that pip is held to.
SETUPS = {
    "oldest": (
        [f"python={OLDEST_PYTHON}", f"pytorch={FLOORS['torch']}.0", f"numpy={FLOORS['numpy']}.0"],
        [f"{name}=={floor}" for name, floor in FLOORS.items()],
    ),
    "isaac": (["python=3.12", "pytorch=2.7", "numpy=1.26"], []),
    "newest": (["python>=3.14"], [], True),
}
TEST_TOOLS = ["filelock", "hypothesis", "pytest", "pytest-xdist", "scipy", "tensordict"]
TESTS = ["aten", "patches", "recorder", "python", "numpy", "declared", "api", "engine/test_observer.py"]
SHOWN = ["torch", "numpy", "onnx", "onnxscript", "onnxruntime"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, encoding="utf-8", **options).stdout


def versions(python, names):
    code = f"import importlib.metadata as m, platform; print(platform.python_version(), *map(m.version, {names}))"
    return dict(zip(["Python", *names], run(python, "-c", code, stdout=subprocess.PIPE).split(), strict=True))


def install(prefix, packages, pins, newest_torch=False):
    python = prefix / "bin" / "python"
    if not python.exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
        run(*create, *packages, "pytorch=*=cpu*", "pip")
    before = versions(python, ["torch", "numpy"])
    pip = [python, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
    run(*pip, "--editable", ROOT, *pins)
    if (after := versions(python, ["torch", "numpy"])) != before:
        shutil.rmtree(prefix)
        raise SystemExit(f"installing leapp-build replaced {before} with {after}")
    if newest_torch:  # conda-forge has it for a new Python much later than PyPI.
        run(*pip, "--upgrade", "torch")
    kept = versions(python, ["torch", "numpy"])
    run(*pip, *TEST_TOOLS, *pins, *(f"{name}=={kept[name]}" for name in ("torch", "numpy")))
    return python


def build_examples(python):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "examples", Path(folder, "examples"))
        shutil.copy(ROOT / "leapp.yaml", folder)
        run(python, "-m", "leapp_build", "build", "--keep-going", cwd=folder)
        for bundle in sorted(Path(folder).glob("build/*/SHA256SUMS")):
            run(python, "-m", "leapp_build", "verify", bundle.with_name(f"{bundle.parent.name}.yaml"))


def run_tests(python, arguments):
    tests = [path for name in TESTS if (path := ROOT / "tests" / name).exists()]
    run(python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *tests, *arguments, cwd=ROOT)


def passes(step, *arguments):
    try:
        step(*arguments)
    except subprocess.CalledProcessError:
        return False
    return True


def main():
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("setups", nargs="*", metavar="SETUP", help=", ".join(SETUPS))
    parser.add_argument("--folder", type=Path, default=ROOT / ".versions", help="where the environments are kept")
    parser.add_argument("--install-only", action="store_true")
    args = parser.parse_args(sys.argv[1:split])
    if unknown := set(args.setups) - set(SETUPS):
        parser.error(f"there is no set-up {unknown.pop()}")
    if not shutil.which("micromamba"):
        parser.error("this needs micromamba: https://mamba.readthedocs.io")
    os.environ.pop("PYTHONPATH", None)
    lines, ok = [], True
    for name in args.setups or SETUPS:
        python = install(args.folder.resolve() / name, *SETUPS[name])
        line = f"{name} ({', '.join(map(' '.join, versions(python, SHOWN).items()))})"
        if not args.install_only:
            print(line, flush=True)
            results = {"examples": passes(build_examples, python)}
            results["tests"] = passes(run_tests, python, sys.argv[split + 1 :])
            line += ": " + ", ".join(f"{step} {'pass' if passed else 'FAIL'}" for step, passed in results.items())
            ok &= all(results.values())
        lines.append(line)
    print(*lines, sep="\n")
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())
