import json

import numpy
import pytest

from leapp_build import code_owner


@pytest.mark.parametrize(
    ("path", "owner"),
    [
        (__file__, "user"),
        ("policy.py", "user"),
        ("<string>", "user"),
        (code_owner.__file__, "ours"),
        (json.__file__, "standard"),
        ("<frozen importlib._bootstrap>", "standard"),
        (numpy.__file__, "installed"),
        (f"{code_owner.STANDARD_LIBRARY}dist-packages/library.py", "installed"),
        ("<eval_with_key>.0", "generated"),
    ],
)
def test_owners(path, owner):
    assert code_owner.owner_of(path) == owner
