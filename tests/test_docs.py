import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SNIPPETS = {
    page: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page, snippets in SNIPPETS.items() if snippets], ids=lambda page: page.name)
def test_a_pages_snippets_run_and_print(page, capsys, monkeypatch):
    monkeypatch.setattr("tnbayes.backend.switch._default", "auto")  # restored afterwards
    exec("\n".join(SNIPPETS[page]), {"__name__": "docs"})
    assert capsys.readouterr().out


def test_the_reference_is_that_of_the_docstrings():
    maker = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["page"](), "run python docs/make_api.py"
