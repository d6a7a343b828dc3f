import re
from pathlib import Path

import torch

from tests.backends.graphs import Net, job_of


def test_the_plug_in_of_the_docs_writes_and_loads_a_model(tmp_path):
    page = (Path(__file__).parents[2] / "docs/how-to/write-a-backend.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], scope := {})
    backend, net, obs = scope["GraphJson"](), Net(lambda net, x: net.actor(x)), torch.randn(2, 4)
    job, weights = job_of(net)
    model = backend.bind(job, tmp_path, weights, "policy", tmp_path)
    (action,) = backend.load(model, tmp_path)([obs.numpy()])
    torch.testing.assert_close(torch.from_numpy(action), net(obs))
