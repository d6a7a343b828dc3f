import pytest
import torch

from leapp_build.aten.private.tf32 import without_tf32
from leapp_build.trace.loading import user_code


def allowed():
    return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("scope", [without_tf32, lambda: user_code("the test", None)])
def test_tf32_is_off_inside_and_the_users_choice_returns(scope):
    with without_tf32():
        torch.set_float32_matmul_precision("high")
        torch._C._set_cudnn_allow_tf32(True)
        with scope():
            assert allowed() == (False, False)
        assert allowed() == (True, True)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="torch 2.9 added these settings")
def test_so_it_is_with_the_settings_for_each_operation():
    matmul, conv, rnn = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    with without_tf32():
        matmul.fp32_precision = rnn.fp32_precision = "tf32"
        with without_tf32():
            assert allowed() == (False, False) and rnn.fp32_precision == "ieee"
        assert [each.fp32_precision for each in (matmul, conv, rnn)] == ["tf32", "ieee", "tf32"]
