import sys

import pytest

from ocl4dnn.layers import families, installed, registry
from ocl4dnn.model import schema
from ocl4dnn.plugins import loading


@pytest.fixture(autouse=True)
def own_registry(monkeypatch, tmp_path):
    """What a test registers or imports is forgotten after it."""
    families.import_families()
    monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    monkeypatch.setattr(schema, "_current", schema._current)
    monkeypatch.setattr(loading, "_files", {})
    installed.load_installed.cache_clear()
    yield
    installed.load_installed.cache_clear()
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
