"""A controller with two Python branches for each joint."""

import numpy as np


def limited(target: np.ndarray) -> np.ndarray:
    result = target.copy()
    for joint, limit in enumerate(np.linspace(1, 2, len(target), dtype=np.float32)):
        if result[joint] < -limit:
            result[joint] = -limit
        elif result[joint] > limit:
            result[joint] = limit
    return result
