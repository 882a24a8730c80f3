import os

import pytest

from supervisor.process.programs import missing_program, not_found


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("absent -q", "absent"),
        ("A=1 B='x y' exec absent", "absent"),
        ("'./my check.sh' && true", "./my check.sh"),
        ("absent|cat", "absent"),
        ("absent>log", "absent"),
        ("sh -c absent", None),
        ("./here", None),
        ("cd sub && absent", None),
        ("PATH=bin absent", None),
        ("A=$(absent too) sh", None),
        ("$TOOL", None),
        ("~/bin/tool", None),
        ("absent || true", None),
        ("absent() { true; }; absent", None),
        ("(absent)", None),
        ("! absent", None),
        ("[ -e x ]", None),
        ("2>log sh", None),
        ("# absent\ntrue", None),
        ("\\\n  sh x", None),
        ("'open", None),
        ("", None),
    ],
)
def test_a_program_is_missing_only_beyond_doubt(folder, command, program):
    folder.write({"here": ""})
    assert missing_program(command, folder.path, os.environ["PATH"]) == program


def test_a_relative_path_entry_starts_at_the_workspace(folder):
    folder.write({"bin/tool": ""})
    assert missing_program("tool", folder.path, "/nowhere:bin") is None


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("true && absent -q", "absent"),
        (["absent"], "absent"),
        ("./not-executable", "./not-executable"),
        ("./script", "absent-interpreter"),
        ("absent; exit 1", None),
        ("echo 'user: not found'; exit 127", None),
    ],
)
def test_the_shell_s_own_complaint_names_the_program(shell, folder, command, program):
    folder.write({"not-executable": "", "script": "#!/usr/bin/env absent-interpreter\n"})
    (folder.path / "script").chmod(0o755)
    assert not_found(shell.run(command)) == program
