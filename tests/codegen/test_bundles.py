"""`leapp codegen` and `engine="c"` on finished bundles, and the code as a robot's program meets it."""

import json
import re

import numpy as np
import pytest

from leapp_build import InferenceManager
from leapp_build.cli.main import main
from leapp_build.codegen.c.operators import elementwise
from leapp_build.errors import BundleError, UsageError
from leapp_build.ir.pipeline import Node
from tests.codegen.compiling import SANITIZERS, STRICT, WARNINGS, bundle_of, needs, run
from tests.codegen.graphs import random_case
from tests.runtime.bundles import batched, controller, edit, floats, port, single

pytestmark = needs("cc")

TWO_POLICIES = """
#include <assert.h>
#include <math.h>
#include "left.h"
#include "right.h"

int main(void)
{
    left_state first, second;
    right_state other;
    left_inputs inputs = {{1, 2}};
    right_inputs same = {{1, 2}};
    left_outputs a, b;
    right_outputs c;
    const char *const names[] = {"knee_cap", "knee", "hip", "knee"};
    int places[2];

    left_reset(&first), left_reset(&second), right_reset(&other);
    assert(left_selftest() == 0 && right_selftest() == 0 && LEFT_PERIOD_SECONDS == 0.02);
    assert(!left_step(&first, &inputs, &a) && !left_step(&first, &inputs, &a) && !left_step(&second, &inputs, &b));
    assert(!right_step(&other, &same, &c) && a.action[0] == 11 && b.action[0] == 3 && c.action[0] == 4.5f);
    inputs.position[1] = INFINITY;
    assert(left_step(&first, &inputs, &a) == LEFT_NOT_FINITE);

    assert(left_map_names(left_position_names, names, 3, places) == 0 && places[0] == 2 && places[1] == 1);
    assert(left_map_names(left_position_names, names, 2, places) == 1 && places[0] == -1);
    assert(left_map_names(left_position_names, names, 4, places) == 1 && places[1] == -1);
    return 0;
}
"""


def leapp(capsys, *arguments, status=0):
    assert main([*map(str, arguments)]) == status, capsys.readouterr().err
    return capsys.readouterr()


def example_passes(folder, *flags):
    run("cc", *STRICT, *flags, *folder.glob("*.c"), "-lm", "-o", folder / "example")
    return b"The self-test passed." in run(folder / "example")


@needs("c++", "nm")
def test_two_policies_and_two_copies_share_a_program_in_c_and_in_cpp(tmp_path, capsys):
    for name, gain in (("left", 2.0), ("right", 3.0)):
        leapp(capsys, "codegen", controller(tmp_path / name, gain=gain), "--name", name, "-o", tmp_path / "code")
    (tmp_path / "code/main.c").write_text(TWO_POLICIES)
    files = [tmp_path / "code" / name for name in ("main.c", "left.c", "right.c")]
    for command in (("cc", *STRICT, *SANITIZERS), ("c++", "-std=c++17", *WARNINGS, "-x", "c++")):
        run(*command, *files, "-lm", "-o", tmp_path / "both")
        run(tmp_path / "both")

    run("cc", "-O2", "-fno-stack-protector", "-c", files[1], "-o", tmp_path / "left.o")
    symbols = [line.split()[-2:] for line in run("nm", tmp_path / "left.o").decode().splitlines()]
    assert all(kind in "tr" or (kind == "T" and name.startswith("left_")) for kind, name in symbols), symbols
    assert b"-fno-fast-math" in run("sh", "-c", 'cc -ffast-math -fsyntax-only "$0" 2>&1', files[1], status=1)


def test_users_names_stay_names_strings_and_comments(tmp_path, capsys):
    names = ["int", "a b", "a-b", "9 lives", "角度", "NAN", "x*", "scratch"]
    labels = ['"); abort(); //', "*/ ??/", "back\\", "膝\n%s"]
    inputs = [port(name, 4, element_names=labels, kind="*/ #error") for name in names]
    spec, _ = single(tmp_path / "bundle", Node("node*", tuple(inputs), (port("for", 4),)), [("Sum", names, "for")])
    leapp(capsys, "codegen", spec, "--name", "math", "-o", tmp_path / "code")
    assert example_passes(tmp_path / "code")
    (tmp_path / "print.c").write_text(
        '#include <stdio.h>\n#include "code/math_policy.h"\n'
        'int main(void) { for (int i = 0; math_a_b_names[i]; i++) printf("%s|", math_a_b_names[i]); }'
    )
    run("cc", *STRICT, tmp_path / "print.c", "-o", tmp_path / "print")
    assert run(tmp_path / "print").decode().split("|")[:-1] == labels


@needs("gcc")
@pytest.mark.parametrize("flags", [("-O0", "-march=native"), ("-O3", "-march=native")])
def test_the_stack_stays_within_what_the_header_states(tmp_path, capsys, flags):
    spec = bundle_of(tmp_path, {f"seed{seed}": random_case(seed) for seed in (3, 4)})
    leapp(capsys, "codegen", spec.path, "--atol", "1e-4")
    run("gcc", *flags, "-fcallgraph-info=su", "-c", "cases.c", cwd=tmp_path / "c")
    graph = (tmp_path / "c/cases.ci").read_text()
    frames = {name: int(size) for name, size in re.findall(r'title: "(\S+)" label: "[^"]*\\n(\d+) bytes', graph)}
    calls = re.findall(r'sourcename: "(\S+)" targetname: "(\S+)"', graph)

    def deepest(name):
        return frames.get(name, 0) + max((deepest(callee) for caller, callee in calls if caller == name), default=0)

    assert any("matmul" in name for name in frames)
    assert 0 < deepest("cases_step") <= int(re.search(r"STACK_BYTES (\d+)", (tmp_path / "c/cases.h").read_text())[1])


def test_the_engine_keeps_the_managers_surface(tmp_path):
    ours, theirs = (InferenceManager(controller(tmp_path), engine=engine) for engine in ("c", None))
    position = {"observe/position": floats(1, 2)}
    for manager in (ours, theirs):
        manager.seen = [manager(position), manager(position), manager(position | {"policy/total_in": floats(5, 6)})]
        manager.set_input_value("observe", "last", floats(7, 8))
        manager.seen += [manager(position), dict(manager.value_dict["policy"]), manager.reset(), manager(position)]
    np.testing.assert_equal(ours.seen, theirs.seen)
    with pytest.raises(UsageError, match="one thread of the CPU"):
        InferenceManager(tmp_path, engine="c", threads=2)


def test_a_bad_index_leaves_the_state_as_it_was(tmp_path):
    node = Node("n", (port("at", 1, dtype="int64"), port("total", 1)), (port("y", 1), port("total", 1)))
    ops = [
        ("Add", ["total_in", "one"], "total_out"),
        ("Gather", ["table", "at"], "z"),
        ("Mul", ["z", "total_out"], "y"),
    ]
    weights = {"one": floats(1), "table": floats(1, 2, 3, 4)}
    spec, _ = single(tmp_path, node, ops, weights=weights, initial={"total": floats(10)})
    edit(spec, lambda data: data["pipeline"].update(outputs={"n": ["y"]}))
    manager = InferenceManager(spec, engine="c")
    assert manager({"n/at": np.array([0])})["n/y"] == 11
    with pytest.raises(BundleError, match="an index is out of range"):
        manager({"n/at": np.array([4])})
    assert manager({"n/at": np.array([-1])})["n/y"] == 48


def test_verify_and_bench_run_the_c(tmp_path, capsys, monkeypatch):
    spec = controller(tmp_path)
    assert json.loads(leapp(capsys, "verify", spec, "--engine", "c", "--json").out)["ticks"] == 4
    timing = json.loads(leapp(capsys, "bench", spec, "--engine", "c", "--json", "--ticks", 99).out)
    assert timing["ticks"] == 99 and timing["nodes"]["policy"]["p50_us"] < timing["nodes"]["policy"]["max_us"]
    monkeypatch.setenv("CC", "no-such-compiler")
    for command in ("verify", "bench"):
        assert main([command, str(spec), "--engine", "c"]) and "install gcc" in capsys.readouterr().err


def test_wrong_code_is_never_written(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(elementwise._FLOAT, "neg", "a")
    printed = leapp(capsys, "codegen", controller(tmp_path), status=1).err
    assert "the C of `walk` differs from its models" in printed and not (tmp_path / "c").exists()


def test_the_selftest_notices_a_changed_weight(tmp_path, capsys):
    leapp(capsys, "codegen", controller(tmp_path, gain=2.25))
    source = tmp_path / "c/walk.c"
    source.write_text(source.read_text().replace("{2.25f, 2.25f}", "{2.25f, 2.26f}"))
    run("cc", *tmp_path.glob("c/*.c"), "-lm", "-o", tmp_path / "example")
    assert b"failed" in run(tmp_path / "example", status=1)


def test_it_overwrites_neither_a_users_file_nor_a_bundles(tmp_path, capsys):
    spec, mine = controller(tmp_path / "bundle"), tmp_path / "CMakeLists.txt"
    mine.write_text("project(mine)")
    assert main(["codegen", str(spec), "-o", str(tmp_path), "--language", "cpp"])
    assert "leapp did not write" in capsys.readouterr().err and mine.read_text() == "project(mine)"
    for _ in range(2):
        leapp(capsys, "codegen", spec, "--language", "cpp")
    with (spec.parent / "SHA256SUMS").open("a") as sums:
        print("0" * 64, " cpp/walk.hpp", file=sums)
    assert main(["codegen", str(spec), "--language", "cpp"]) and "part of a bundle" in capsys.readouterr().err


def test_a_size_that_varies_is_refused(tmp_path, capsys):
    assert "`n/x` has a size that varies" in leapp(capsys, "codegen", batched(tmp_path, floats([0], [0])), status=1).err
