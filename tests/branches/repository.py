"""A project that is a git repository."""

import subprocess

from tests.support import Project

FIXES = "echo 42 > answer.txt; echo 'Wrote the answer.'"
CHECK = "grep -q 42 answer.txt"
KEY = "ghp_" + "Zq7Jw2Xv9Kp4Ym8R" * 2
PAUSE = "if ! test -e $ROOT/paused; then echo now > $ROOT/paused; sleep 600; fi"


def git(folder, *arguments):
    done = subprocess.run(["git", *map(str, arguments)], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def everything_in(folder, *refs):
    """Every object that these refs reach."""
    ids = git(folder, "rev-list", "--objects", "--no-object-names", *(refs or ["--all"]))
    found = subprocess.run(
        ["git", "cat-file", "--batch"], cwd=folder, input=ids.encode(), capture_output=True, check=True
    )
    return found.stdout.decode(errors="replace")


class Repository(Project):
    def __init__(self, root, name="workspace"):
        super().__init__(root, name)
        for key, value in {"user.name": "Tester", "user.email": "tester@example.com"}.items():
            self.git("config", "--global", key, value)
        self.git("init", "-q", "-b", "main")
        self.commit({"answer.txt": "0\n", ".gitignore": ".env\ngoal.yaml\n"})

    def git(self, *arguments):
        return git(self.workspace, *arguments)

    def commit(self, files, message="Start"):
        for name, text in files.items():
            self.write(name, text)
        self.git("add", "--", *files)
        self.git("commit", "-qm", message)
        return self.git("rev-parse", "HEAD")

    def on_branch(self, agent=FIXES, **keys):
        """In an agent or a check, $ROOT is the test's folder."""
        return self.goal(**{"agent": {"command": agent}, "check": CHECK, "branch": True} | keys)

    def hook(self, name, script):
        self.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n")

    def files(self, commit):
        return self.git("ls-tree", "-r", "--name-only", commit).splitlines()

    def subjects(self, commit):
        return self.git("log", "--format=%s", f"main..{commit}").splitlines()

    def branches(self, folder=None):
        return git(folder or self.workspace, "for-each-ref", "--format=%(refname:short)", "refs/heads").splitlines()

    def add_remote(self):
        remote = self.root / "remote.git"
        git(self.root, "init", "-q", "--bare", "-b", "main", remote)
        self.git("remote", "add", "origin", remote)
        self.git("push", "-qu", "origin", "main")
        return remote

    def program(self, name, script):
        """Put a script first on the PATH."""
        path = self.root / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def kill_at_pause(self, *arguments):
        """Start the command, and kill it once something has run `PAUSE`."""
        process = self.spawn(*arguments)
        self.wait_for_lines("paused")
        process.kill()
        process.wait()
