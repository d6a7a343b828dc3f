"""Runs control ticks. Usage: tick.py SPEC leapp|torch|numpy|bare[,ENGINE] [TICKS]

Without TICKS, it reads a count from each line of its input, and answers with the mean seconds of that many.
"""

import sys
import time
from pathlib import Path

import numpy as np
import yaml

path, (mode, *engine) = Path(sys.argv[1]), sys.argv[2].split(",")
models = yaml.safe_load(path.read_text())["models"]
ones = {
    name: {port["name"]: np.ones(port["shape"], port["dtype"]) for port in models[name]["inputs"]} for name in models
}

if mode == "bare":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    files = {name: str(path.parent / model["parameters"]["model_path"]) for name, model in models.items()}
    sessions = [(onnxruntime.InferenceSession(file, options), ones[name]) for name, file in files.items()]

    def tick():
        for session, feed in sessions:
            session.run(None, feed)
else:
    keywords = {"engine": engine[0]} if engine else {}
    manager = __import__("leapp" if mode == "leapp" else "leapp_build").InferenceManager(str(path), **keywords)
    convert = np.asarray if mode == "numpy" else __import__("torch").from_numpy
    feed = {key: convert(ones[key.split("/")[0]][key.split("/")[1]]) for key in manager.inputs}

    def tick():
        manager.run_policy(feed)


for count in map(int, sys.argv[3:] or sys.stdin):
    began = time.process_time()
    for _ in range(count):
        tick()
    print("seconds", (time.process_time() - began) / count, flush=True)
