"""Fails when torch changes how a `.pt2` archive keeps its weights."""

import torch

from leapp_build.aten.private.pt2_archive import weight_records
from leapp_build.backends.archive import read_records, write_records


def test_torch_loads_an_archive_whose_weights_were_replaced(tmp_path):
    program = torch.export.export(torch.nn.Linear(2, 2, bias=False), (torch.ones(2),))
    torch.export.save(program, tmp_path / "a.pt2")
    records = read_records(tmp_path / "a.pt2")
    write_records(records | weight_records(records, {"weight": torch.tensor([[1.0, 2], [3, 4]])}), tmp_path / "b.pt2")
    assert torch.export.load(tmp_path / "b.pt2").module()(torch.ones(2)).tolist() == [3, 7]
