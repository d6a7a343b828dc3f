import pytest
import torch

from leapp_build.aten.private import scalars
from leapp_build.trace.patches.apply import applied, replaced


class Number:
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return function.__name__


def ramp(size: int):
    return torch.arange(size).clamp(max=1)


@pytest.mark.parametrize("hands_over", sorted({False, scalars._HANDS_OVER}))
def test_an_object_stands_for_a_number(monkeypatch, hands_over):
    monkeypatch.setattr(scalars, "_HANDS_OVER", hands_over)
    before = torch.arange, torch.Tensor.clamp
    with applied(replaced(*each) for each in scalars.functions_taking(Number).items()):
        assert torch.arange(Number()) == "arange"
        assert torch.ones(1).clamp(min=Number(), max=1.0) == "clamp"
        assert torch.jit.script(ramp)(3).tolist() == ramp(3).tolist() == [0, 1, 1]
    assert (torch.arange, torch.Tensor.clamp) == before
