"""The code in docs/plugins.md and docs/migrating.md runs as it is printed."""

import re

from tests.conftest import ROOT
from tests.models import run_python


def test_the_tutorial(tmp_path):
    text = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", text):
        (tmp_path / name).write_text(content)
    tests, run = (command.split() for command in re.findall(r"python (-m [^`\n]+)", text))
    assert "2 passed" in run_python(*tests, cwd=tmp_path).stdout
    assert "blend" in run_python(*run, cwd=tmp_path).stdout


def test_the_migration_samples(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    for code in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "migrating.md").read_text(encoding="utf-8")):
        exec(code, {})
    pycaffe, opencv = capsys.readouterr().out.splitlines()
    assert pycaffe == opencv
    assert pycaffe.startswith("3 (1, ")
