"""Takes a framework's files through `leapp init` and `leapp build`, and runs the bundle beside the framework."""

import numpy as np

from leapp_build import InferenceManager

TICKS = 200


def drafted(project, *arguments, todo=()):
    """`todo` has the key of each line that asks the user to check it."""
    done = project.leapp("init", *arguments)
    assert done.returncode == 0, done.stderr
    lines = (project.root / "leapp.yaml").read_text(encoding="utf-8").splitlines()
    assert [line.split(":")[0].strip() for line in lines if "# TODO" in line] == list(todo), "\n".join(lines)
    return project


def built(project):
    result = project.build().json
    assert result["warnings"] == [], result["warnings"]
    (spec,) = (path for path in project.root.glob("build/*/*.yaml") if path.stem == path.parent.name)
    return InferenceManager(spec)


def assert_matches(manager, infer, scale=3.0):
    """`infer` takes the bundle's inputs by port name. They are wide, so that limits are reached."""
    rng, actions = np.random.default_rng(0), []

    def sample(like):
        like = np.asarray(like)
        if like.dtype.kind == "f":
            return (scale * rng.standard_normal(like.shape)).astype(like.dtype)
        return rng.integers(256 if like.dtype == np.uint8 else 2, size=like.shape).astype(like.dtype)

    for tick in range(TICKS):
        inputs = {name: sample(like) for name, like in manager.get_mock_input().items()}
        expected = np.asarray(infer(**{name.partition("/")[2]: value.copy() for name, value in inputs.items()}))
        actions.append(manager.run_policy(inputs)["policy/action"])
        np.testing.assert_allclose(actions[-1], expected, rtol=1e-4, atol=1e-5, err_msg=f"tick {tick}")
        assert actions[-1].shape == expected.shape
    assert np.ptp(actions, axis=0).any()
