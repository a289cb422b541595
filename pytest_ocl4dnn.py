"""The pytest plugin. It lies outside the package so that a run that does not switch it on imports nothing of ours."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "collect ocl4dnn's case folders, as one test for each layer"
    parser.addini("ocl4dnn_cases", purpose, type="bool", default=False)
    parser.addoption("--ocl4dnn-cases", action="store_true", help=purpose)
    for kind in ("device", "precision"):
        parser.addini(f"ocl4dnn_{kind}s", f"run ocl4dnn's cases with each {kind} of these", type="args")
        parser.addoption(f"--ocl4dnn-{kind}", action="append", help=f"run the cases with this {kind}; repeat for more")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("ocl4dnn_cases") or config.getini("ocl4dnn_cases"):
        from ocl4dnn.regression import collection

        config.pluginmanager.register(collection)
