import torch

from leapp_build.aten.private import dispatch, modules


def seen_in(work):
    seen = []

    def handler(op, args, kwargs):
        seen.append(dispatch.schema(op).name)
        return op(*args, **kwargs)

    with dispatch.DispatchMode(handler), dispatch.below_autograd():
        work()
    return seen


def test_layers_arrive_whole_below_autograd():
    layer, x = torch.nn.Linear(2, 2), torch.ones(2)
    assert seen_in(lambda: layer(x)) == ["aten::linear"]


def test_modes_can_be_switched_off():
    def work():
        with dispatch.without_modes():
            torch.ones(2)

    assert seen_in(work) == []
    with torch.device("meta"), dispatch.without_function_modes():
        assert not torch.ones(1).is_meta


def test_script_modules_show_their_attributes_and_calls():
    module = torch.jit.script(torch.nn.Linear(2, 2))
    assert modules.module_attributes(module)["weight"] is module.weight
    assert isinstance(module.forward, dispatch.SCRIPT_CALLABLES)
    assert all("__call__" in vars(kind) for kind in dispatch.SCRIPT_CALLABLES)
