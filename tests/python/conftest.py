from tests.declared.projects import project  # noqa: F401
