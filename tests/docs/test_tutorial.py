"""The tutorial's commands do what it says."""

import os
import re
import subprocess

from tests.support import ROOT, path_for_examples


def test_the_tutorial_ends_with_both_branches_merged(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    script = re.sub(r"(?m)^(.*?) +# exits (\d)$", r"code=0; \1 || code=$?; test $code = \2", "".join(blocks))
    env = os.environ | {"PATH": path_for_examples(tmp_path), "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        ["sh", "-ec", f"{script}python3 -B -m unittest test_weights test_stats"],
        cwd=ROOT,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for said in ("2 seen to fail", "stagnation: ", "2 proved", "tampering: ", "test_stats.py", "stats.py to pass"):
        assert said in done.stdout
