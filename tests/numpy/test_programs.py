"""Small generated programs with views and in-place writes: the graph must equal NumPy on fresh inputs."""

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.numpy.harness import assert_followed

SIZE = 12
VIEWS = ("{}[::-1]", "{}[1:]", "{}[..., ::2]", "{}[..., :0:-2]", "{}.T", "{}[None]", "{}.reshape(-1)", "{}[-1, ...]")
SHAPED = ("{}.reshape(3, -1)", "{}.reshape(-1, 2)", "{}.ravel()", "{}.flatten()", "{}[[0, -1]]", "np.roll({}, 1)")
VALUES = (
    *("np.tanh({})", "{} * 0.5", "{}.astype(np.float64)", "{}.copy()", "{}.cumsum(-1)", "{}.mean(0, keepdims=True)"),
    *("{} - {}", "{} * np.sin({})", "np.maximum({}, {})", "np.where({} > 0.1, {}, 0.5)", "np.append({}, {})"),
    "{} + {}.flat[-1]",
)
WRITES = (
    *("{}[...] = {}", "{}[0] = {}.sum()", "{} += {}", "{} *= 0.5", "{}[::-1] = {}", "{}[[-1, 0]] = {}.max()"),
    *("np.copyto({}, {})", "{1} = np.subtract({0}, 1, out={1})", "{0}[{0} > 0.1] = {1}.min()", "{}.fill(0.25)"),
)


def inputs(rng):
    return {"a": rng.standard_normal(SIZE, dtype=np.float32), "b": rng.standard_normal(SIZE)}


def variables():
    return {"np": np, "buffer": np.linspace(1, 2, SIZE, dtype=np.float32), **inputs(np.random.default_rng(0))}


@st.composite
def programs(draw):
    """Statements that NumPy itself rejects are left out."""
    scope, names, lines = variables(), ["a", "b", "buffer"], []
    for _ in range(draw(st.integers(4, 16))):
        form = draw(st.sampled_from(draw(st.sampled_from([VIEWS, SHAPED, VALUES, WRITES, WRITES]))))
        text = form.format(*(draw(st.sampled_from(names)) for _ in range(2)))
        line = text if form in WRITES else f"v{len(names)} = {text}"
        try:
            result = None if form in WRITES else eval(text, scope)
            if result is None or (isinstance(result, np.ndarray) and result.size and result.ndim):
                exec(line, scope)
                lines.append(line)
                names += [] if result is None else [f"v{len(names)}"]
        except (ValueError, IndexError):
            continue
    return "\n    ".join(["def step(a, b, buffer=buffer):", *lines, f"return {', '.join(f'{n} + 0' for n in names)}"])


@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(programs(), st.sampled_from([1, 3]))
def test_the_graph_equals_numpy(source, ticks):
    def make():
        scope = variables()
        exec(source, scope)
        return scope["step"]

    assert_followed(make, inputs, ticks)
