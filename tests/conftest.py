import os

# Some tests load ONNX Runtime before leapp_build, and the peer never loads leapp_build.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
