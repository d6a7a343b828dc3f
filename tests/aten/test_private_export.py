"""Each fails when torch changes a private name that aten/private/export.py uses."""

import math
import operator
import os
import subprocess
import sys

import torch

from leapp_build.aten.interpreter import resolve_target
from leapp_build.aten.private import export as private

aten = torch.ops.aten


def test_operator_name_is_what_resolves_back():
    for target in (aten.add.Tensor, operator.mul, math.ceil, torch.sym_max):
        assert resolve_target(private.operator_name(target)) is target
    assert private.operator_name(torch.ops.higher_order.cond) is None


def test_writes_in_place():
    assert private.writes_in_place(aten.add_.Tensor)
    assert not private.writes_in_place(aten.add.Tensor)
    assert not private.writes_in_place(operator.add)


def test_parameter_types():
    assert private.parameter_types(aten.index.Tensor) == {"self": "Tensor", "indices": "List[Optional[Tensor]]"}
    assert private.parameter_types(aten.view.default)["size"] == "List[int]"


def test_torchscript_can_be_switched_on_for_a_while(monkeypatch):
    assert private.torchscript_imported()
    monkeypatch.setattr(torch.jit._state._enabled, "enabled", False)
    with private.torchscript_enabled():
        assert isinstance(torch.jit.script(torch.nn.ReLU()), torch.jit.ScriptModule)
    assert isinstance(torch.jit.script(torch.nn.ReLU()), torch.nn.ReLU)


def test_the_switch_follows_the_environment_when_asked(monkeypatch):
    monkeypatch.setattr(torch.jit._state._enabled, "enabled", True)
    monkeypatch.setenv("PYTORCH_JIT", "0")
    private.reread_torchscript_switch()
    assert isinstance(torch.jit.script(torch.nn.ReLU()), torch.nn.ReLU)


def test_a_worker_loads_torchscript_files_while_the_users_code_finds_it_off(tmp_path):
    torch.jit.script(torch.nn.ReLU()).save(tmp_path / "a.pt")
    code = """from leapp_build.engine.workers.warm_up import warm_up
warm_up("torch")
import torch
assert torch.jit.load("a.pt")(-torch.ones(1)) == 0
assert type(torch.jit.script(torch.nn.ReLU())) is torch.nn.ReLU"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env={**os.environ, "PYTORCH_JIT": "0"}, check=True)


def test_replace_script_tensors(tmp_path):
    torch.jit.script(torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))).save(tmp_path / "a.pt")
    private.replace_script_tensors(tmp_path / "a.pt", {"0.weight": torch.full((2, 1), 3.0)}, tmp_path / "b.pt")
    assert torch.jit.load(tmp_path / "b.pt")(torch.ones(1)).tolist() == [3, 3]


def test_a_compiled_function_is_spliced_into_a_trace():
    unit = torch.jit.CompilationUnit("def scale(x: Tensor):\n    return x * x.size(0), -x\n")

    def forward(x):
        with private.tracer_paused():
            assert not torch.jit.is_tracing()
            result = torch.zeros(2)
        private.set_traced_value(result, private.splice_into_trace(unit.scale, [private.traced_value(x)])[0])
        return result + 1

    assert torch.jit.trace(forward, torch.ones(2), check_trace=False)(torch.ones(3)).tolist() == [4, 4, 4]


def test_the_sizes_of_an_exported_program():
    class Nonzero(torch.nn.Module):
        def forward(self, x):
            return x.nonzero()

    axes = {0: torch.export.Dim("rows", min=3, max=9), 1: torch.export.Dim("columns")}
    program = torch.export.export(Nonzero(), (torch.ones(4, 5, 6),), dynamic_shapes=(axes,))
    (x,), (output,) = (program.graph.find_nodes(op=kind) for kind in ("placeholder", "output"))
    sizes = [*x.meta["val"].shape, output.args[0][0].meta["val"].shape[0]]
    assert list(map(private.size_varies, sizes)) == [True, True, False, True]
    assert list(map(private.example_size, sizes)) == [4, 5, 6, None]
    assert [private.size_range(program, size) for size in sizes[:2]] == [(3, 9), (1, None)]
    assert private.size_range(program, sizes[3])[0] == 0
