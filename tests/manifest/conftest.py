import textwrap

import pytest

from leapp_build.errors import ManifestError
from leapp_build.manifest.load import load_manifest


@pytest.fixture
def load(tmp_path):
    """Loads a text as leapp.yaml, with `version: 1` added after it."""

    def load(text, **options):
        path = tmp_path / "leapp.yaml"
        path.write_text(textwrap.dedent(text).strip("\n") + "\nversion: 1\n", encoding="utf-8")
        return load_manifest(path, **options)

    return load


@pytest.fixture
def errors(load):
    def errors(text, **options):
        with pytest.raises(ManifestError) as caught:
            load(text, **options)
        return caught.value.diagnostics

    return errors
