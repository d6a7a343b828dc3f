"""Every private torch API that we use. tests/aten pins each one."""
