import torch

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
