import torch

from leapp_build.aten.private import modules
from leapp_build.aten.private.modules import module_attributes


def test_a_buffer_that_is_none_is_listed_and_bookkeeping_is_not():
    module = torch.nn.Module()
    module.register_buffer("hidden", None)
    module.gain = 2.0
    assert module_attributes(module) == {"hidden": None, "gain": 2.0}


def test_a_recurrent_layer_shows_each_weight_once():
    layer = torch.nn.LSTM(2, 3)
    held = [item for each in module_attributes(layer).values() for item in (each if type(each) is list else [each])]
    assert [id(each) for each in held if isinstance(each, torch.Tensor)] == [id(each) for each in layer.parameters()]


def test_a_scripted_module_shows_its_own_attributes_and_no_children():
    module = torch.nn.Sequential(torch.nn.Linear(1, 1))
    module.register_buffer("level", torch.ones(1))
    found = module_attributes(torch.jit.script(module))
    assert found["level"].tolist() == [1.0]
    assert "0" not in found


def test_any_value_can_be_put_where_a_module_keeps_a_name():
    module = torch.nn.BatchNorm1d(2)
    module.child, module.ticks = torch.nn.ReLU(), 0
    before = modules.module_fields(module)
    assert {"weight", "running_mean", "child", "ticks", "training"} <= before.keys()
    assert not [name for name in before if name.startswith("_")]
    for name in ("weight", "running_mean", "child", "ticks"):
        modules.set_module_field(module, name, "anything")
        assert getattr(module, name) == modules.module_fields(module)[name] == "anything"
    modules.set_module_field(module, "ticks")
    assert not hasattr(module, "ticks")


def test_the_fields_of_a_scripted_module_keep_their_identity_until_they_change():
    plain = torch.nn.BatchNorm1d(2)
    plain.gain = 1.5
    module = torch.jit.script(plain)
    first, second = modules.module_fields(module), modules.module_fields(module)
    assert {"gain", "running_mean"} <= first.keys()
    assert all(second[name] is value for name, value in first.items())
    modules.set_module_field(module, "gain", 0.5)
    assert modules.module_fields(module)["gain"] == 0.5
