import shutil

import pytest

from tests.adapters.drafts import assert_matches, built, drafted
from tests.adapters.rsl_rl_runs import MAJOR, train


@pytest.mark.parametrize("rnn", [None, "gru"])
def test_a_run(project, rnn):
    infer = train(project.root / "run", "relu", rnn, clip_actions=0.3)
    assert_matches(built(drafted(project, "run/model_1.pt")), infer)


def test_a_checkpoint_alone_asks_for_what_it_lacks_and_the_next_one_is_a_refit(project):
    infer = train(project.root / "run")
    shutil.rmtree("run/params")
    assert_matches(built(drafted(project, "run/model_1.pt", todo=["activation", "clip_actions"])), infer)
    assert project.build("--set", "checkpoint=run/model_0.pt").work["export policy"] == "refit"


@pytest.mark.skipif(MAJOR < 5, reason="it has no such distributions")
@pytest.mark.parametrize(
    "distribution",
    [
        {"class_name": "HeteroscedasticGaussianDistribution"},
        {"class_name": "BetaDistribution", "action_range": (-2, 5)},
    ],
)
def test_other_distributions(project, distribution):
    infer = train(project.root / "run", distribution_cfg=distribution)
    assert_matches(built(drafted(project, "run/model_1.pt")), infer)


@pytest.mark.skipif(MAJOR < 4, reason="it has no such model")
def test_a_camera(project):
    encoder = {"output_channels": [2, 3], "kernel_size": 5, "stride": 3}
    infer = train(project.root / "run", images={"depth": [1, 64, 64]}, class_name="CNNModel", cnn_cfg=encoder)
    assert_matches(built(drafted(project, "run/model_1.pt", todo=["depth", "shape"])), infer)
