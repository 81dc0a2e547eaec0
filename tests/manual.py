"""Running the code of a page under docs/."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def run_page(name):
    """Run the Python blocks in order, in one namespace, and return it.

    A block that begins with ``# FILE.py`` is also saved in the current folder. Where a `text` block comes
    straight after one, it must be what that block prints.
    """
    page = (DOCS / name).read_text(encoding="utf-8")
    blocks = list(re.finditer(r"```python\n(.*?)```(?:\n+```text\n(.*?)```)?", page, flags=re.DOTALL))
    assert blocks, f"{name} has no Python block"
    namespace = {"__name__": "manual"}
    for block in blocks:
        code, shown = block.groups()
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code, encoding="utf-8")
        # Blank lines make a traceback point at the page's own line.
        padding = "\n" * page.count("\n", 0, block.start(1))
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(padding + code, str(DOCS / name), "exec"), namespace)
        assert shown in (None, printed.getvalue()), f"{name} shows\n{shown}but prints\n{printed.getvalue()}"
    return namespace
