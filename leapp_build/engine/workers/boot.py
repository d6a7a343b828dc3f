"""The script of a new worker interpreter. It takes the build's import path before it imports anything of ours."""

import importlib
import json
import sys

if __name__ == "__main__":
    sys.path[:], home, *arguments = json.loads(sys.argv.pop())
    sys.path.append(home)
    importlib.import_module("leapp_build")
    sys.path.pop()
    importlib.import_module("leapp_build.engine.workers.pool").boot(*arguments)
