import ast
import importlib
import sys
from pathlib import Path

import pytest
import torch

import leapp_build
from leapp_build.api import alias


def test_the_public_names():
    assert set(leapp_build.__all__) == {
        *("start", "stop", "compile_graph", "annotate", "FunctionPatch", "GraphConfigs", "LeappError"),
        *("TensorSemantics", "TemporalAxis", "InputKindEnum", "OutputKindEnum", "ExportManager", "InferenceManager"),
        *("Kind", "Axis", "AxisKind", "Variable", "ExpressionFrame", "inspect", "inspect_module"),
    }
    assert all(getattr(leapp_build, name) for name in leapp_build.__all__)


def test_type_checkers_see_every_public_name():
    tree = ast.parse(Path(leapp_build.__file__).read_text(encoding="utf-8"))
    imported = {name.asname for each in ast.walk(tree) if isinstance(each, ast.ImportFrom) for name in each.names}
    assert imported >= set(leapp_build.__all__)


def test_inner_paths_exist_only_under_the_alias():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("leapp_build.utils.enums")
    alias.install()
    import leapp
    from leapp.export_manager import ExportManager
    from leapp.utils.enums import InputKindEnum
    from leapp.utils.tensor_description import TensorSemantics, map_to_torch_dtype

    assert (InputKindEnum, TensorSemantics) == (leapp_build.InputKindEnum, leapp_build.TensorSemantics)
    assert leapp.utils.dtype.map_to_torch_dtype("bool") is torch.bool
    assert leapp.inference_manager.InferenceManager is leapp_build.InferenceManager
    assert ExportManager.is_interpret_graph_enabled() is False
    with pytest.raises(ValueError, match="did you mean `float32`"):
        map_to_torch_dtype("flaot32")
    with pytest.raises(ModuleNotFoundError, match="leapp-build offers"):
        importlib.import_module("leapp.errors")


def test_an_alias_made_by_hand_has_them_too():
    sys.modules["leapp"] = leapp_build
    assert importlib.import_module("leapp.utils.enums").OutputKindEnum is leapp_build.OutputKindEnum


def test_another_leapp_is_left_alone_until_the_alias_replaces_it(tmp_path, monkeypatch):
    (tmp_path / "leapp").mkdir()
    for name in ("__init__", "export_manager"):
        (tmp_path / "leapp" / f"{name}.py").write_text("ExportManager = 'theirs'", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("leapp", "leapp.export_manager"):
        sys.modules.pop(name, None)
    assert importlib.import_module("leapp.export_manager").ExportManager == "theirs"
    alias.install()
    assert importlib.import_module("leapp.export_manager").ExportManager is leapp_build.ExportManager
