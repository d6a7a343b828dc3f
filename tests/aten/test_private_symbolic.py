import pytest
import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.aten.private.symbolic import formula_of, symbolic_sizes
from leapp_build.ir.formulas import evaluate


def test_torch_gives_shapes_as_formulas():
    with without_modes(), symbolic_sizes({"n": 5, "m": 7}) as sizes:
        made = torch.cat([torch.empty(sizes["n"], 3), torch.empty(sizes["m"], 3)]).flatten()[::2]
        assert evaluate(formula_of(made.shape[0], sizes), {"n": 10, "m": 1}) == 17
        with pytest.raises(LookupError):
            formula_of(sizes["n"] // sizes["m"], sizes)
