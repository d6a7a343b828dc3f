"""Finds the schemas and templates, which sit inside an installed package and beside a checkout's."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent

SCHEMAS = _HOME / "schemas"
TEMPLATES = _HOME / "templates"
