import re
import subprocess
import sys
from pathlib import Path

from tests.files.helpers import embedded_only


@embedded_only
def test_the_python_examples_run(server):
    page = (Path(__file__).parents[2] / "docs" / "workspaces.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(examples) == 2
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(examples)], env=server.client_env, capture_output=True
    )
    assert (done.returncode, done.stderr.decode()) == (0, "")
