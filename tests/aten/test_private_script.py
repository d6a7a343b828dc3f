import io

import pytest
import torch

from leapp_build.aten.private import script


class Holder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", torch.zeros(4))
        self.dropout = torch.nn.Dropout()


class Assigns(Holder):
    def forward(self, x):
        self.memory = self.memory + x
        return self.memory


class WritesAView(Holder):
    def forward(self, x):
        self.memory[:2].add_(x[:2])
        return self.memory + x


class WritesACopy(Holder):
    def forward(self, x):
        return self.dropout(self.memory.clone().add_(x))


class Samples(Holder):
    def forward(self, x):
        return x + torch.randn_like(x)


class OnGpu(Holder):
    def forward(self, x):
        return x + torch.ones(4, device="cuda:0")


def saved(model):
    torch.jit.save(torch.jit.script(model().eval()), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("model", [Assigns, WritesAView, WritesACopy, Samples])
def test_state_and_random_operators_are_seen(model):
    module = saved(model)
    assert script.writes_to_itself(module) == (model in (Assigns, WritesAView))
    assert script.random_operators(module) == ["randn_like"] * (model is Samples)


@pytest.mark.parametrize("model", [WritesAView, WritesACopy])
def test_state_is_seen_in_an_exported_program(model):
    module = torch.export.export(model().eval(), (torch.ones(4),)).module()
    assert script.program_writes_to_itself(module) == (model is WritesAView)


def test_a_device_in_the_code_is_found_and_moved():
    module = saved(OnGpu)
    assert script.named_devices(module) == ["cuda:0"]
    script.move_code_to_cpu(module)
    assert module(torch.ones(4)).tolist() == [2] * 4
