"""A folder of files for a test to write, change and compare."""

import os
import subprocess


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def sh(self, script):
        author = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        done = subprocess.run(
            ["/bin/sh", "-ec", script], cwd=self.path, env=os.environ | author, capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout)

    def contents(self):
        """Each file's bytes and whether it is executable, or a link's target."""
        return {
            str(path.relative_to(self.path)): (
                str(path.readlink()) if path.is_symlink() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
            )
            for path in self.path.rglob("*")
            if path.is_symlink() or path.is_file()
        }
