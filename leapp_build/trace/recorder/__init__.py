"""The one recorder: ATen calls on ordinary tensors, followed through memory, as a functional graph."""
