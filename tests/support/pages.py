"""Runs the examples of a page of the manual, and gives their names and what they print."""

import contextlib
import functools
import io
import re
from types import SimpleNamespace

import varjit as vj
from tests.support import ROOT

DOCS = ROOT / "docs"


@functools.cache
def run(page, device):
    names, printed = {}, io.StringIO()
    with vj.flag_scope(device=device), contextlib.redirect_stdout(printed):
        for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
            exec(block, names)
    return SimpleNamespace(**names, printed=printed.getvalue())
