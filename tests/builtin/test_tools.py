import os

import pytest

from supervisor.model.run import Status
from supervisor.process.masking import MASK
from tests.builtin.scripted import DONE, answered_by, results_of, run_script
from tests.harness import work
from tests.model_server import Say, shell


@pytest.fixture
def call(project):
    """Make each call in a step of its own, and return what came of them."""

    def call(*calls, **agent):
        script = [*(Say(calls=[one]) for one in calls), DONE]
        run, _ = run_script(project, script, agent=agent, goal={"breaker": {"guard": False}})
        assert run.status is Status.SUCCEEDED
        return [f"error: {result.content}" if result.is_error else result.content for result in results_of(run)]

    return call


def read(path, **more):
    return "read_file", {"path": path} | more


def write(path, content="new"):
    return "write_file", {"path": path, "content": content}


def edit(path, old, new):
    return "edit_file", {"path": path, "old": old, "new": new}


def test_the_shell_runs_in_the_workspace_with_the_agents_variables(project, call):
    results = call(shell("pwd; echo $COLOUR"), shell("echo oops >&2; exit 3"), shell("true"), env={"COLOUR": "red"})

    assert results == [f"{project.workspace}\nred\n", "error: oops\n[exit code 3]", "(no output)"]
    assert "COLOUR" not in os.environ


def test_a_silent_command_is_killed_and_the_model_goes_on(project):
    replies = iter([[shell("sleep 600")], DONE])
    project.goal(agent={"model": "default", "idle_timeout": "0.2s"})
    run = work(project, make_agent=answered_by(lambda _: next(replies)))

    assert (run.status, results_of(run)[0].content) == (Status.SUCCEEDED, "[killed after 0.2s without output]")


def test_files_are_written_edited_and_read(project, call):
    script = project.write("run.sh", "#!/bin/sh\necho one\n")
    (project.workspace / "dos.txt").write_bytes(b"a\r\nb\r\n\xff")
    results = call(
        write("deep/new.txt", "1\n2\n3\né\n"),
        read("deep/new.txt", offset=2, limit=2),
        read(str(project.workspace / "deep/new.txt")),
        edit("run.sh", "one", "two"),
        edit("dos.txt", "a\nb", "c\nd"),
    )

    assert results[1:3] == ["2\n3\n", "1\n2\n3\né\n"]
    assert (script.read_text(), os.access(script, os.X_OK)) == ("#!/bin/sh\necho two\n", True)
    assert (project.workspace / "dos.txt").read_bytes() == b"c\r\nd\r\n\xff"


def test_a_file_keeps_its_own_conventions(project, call):
    saved_as = {
        "crlf": lambda text: text.replace("\n", "\r\n").encode(),
        "cr": lambda text: text.replace("\n", "\r").encode(),
        "bom": lambda text: text.encode("utf-8-sig"),
        "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
        "windows": lambda text: text.encode("cp1252"),
        "unended": lambda text: text.removesuffix("\n").encode(),
    }
    for name, save in saved_as.items():
        for path in (name, f"{name}.whole"):
            (project.workspace / path).write_bytes(save("café\nb\nc\n"))
    changes = [("café", "€\r\ncafé"), ("b\nc\n", "b\nd\n"), ("d", "d\ne")]

    results = call(
        *(read(name) for name in saved_as),
        *(edit(name, *change) for name in saved_as for change in changes),
        *(write(f"{name}.whole", "thé\nz") for name in saved_as),
    )

    assert {tuple(text.splitlines()) for text in results[: len(saved_as)]} == {("café", "b", "c")}
    for name, save in saved_as.items():
        assert (project.workspace / name).read_bytes() == save("€\ncafé\nb\nd\ne\n"), name
        assert (project.workspace / f"{name}.whole").read_bytes() == save("thé\nz"), name


def test_an_edit_may_be_about_the_final_newline_but_may_not_mix_encodings(project, call):
    ended, unended = project.write("ended", "a\n"), project.write("unended", "a")
    (project.workspace / "latin").write_bytes(b"caf\xe9\n")

    *_, refusal = call(edit("ended", "a\n", "b"), edit("unended", "a", "a\n"), edit("latin", "café", "茶"))

    assert (ended.read_text(), unended.read_text()) == ("b\n", "a\n")
    assert "is in cp1252" in refusal
    assert (project.workspace / "latin").read_bytes() == b"caf\xe9\n"


def test_file_tools_stay_inside_the_workspace(project, call):
    outside = project.root / "outside.txt"
    outside.write_text("old")
    (project.workspace / "link").symlink_to(outside)
    (project.workspace / "up").symlink_to(project.root)
    (project.workspace / "dangling").symlink_to(project.root / "unborn")
    paths = ["../outside.txt", str(outside), "link", "up/outside.txt", "dangling", "new/../../outside.txt"]

    results = call(*(one for path in paths for one in (read(path), write(path), edit(path, "old", "new"))))

    assert all("outside the workspace" in result for result in results)
    assert (outside.read_text(), (project.root / "unborn").exists()) == ("old", False)


def test_each_mistake_gets_an_error_that_says_what_to_do(project, call):
    project.write("twice.txt", "a a")
    (project.workspace / "binary").write_bytes(b"\0\1")
    (project.workspace / "loop").symlink_to("loop")
    os.mkfifo(project.workspace / "pipe")
    expected = [
        (("run tests!", {}), "Yours are: shell, read_file"),
        (("shell", '{"command": "ls'), "not a valid JSON object"),
        (("shell", "[1]"), "not a valid JSON object"),
        (("read_result", '{"seq": 1e999}'), "must be of type integer"),
        (("shell", {}), "`command` is missing"),
        (("shell", {"command": ["ls"]}), "must be of type string"),
        (("shell", {"command": "ls", "cwd": "/"}), "takes no `cwd`"),
        (shell("echo \0"), "NUL"),
        (read("absent\ud800"), "No such file"),
        (read("."), "a folder"),
        (read("pipe"), "not an ordinary file"),
        (read("binary"), "binary"),
        (read("loop"), "loop"),
        (read("nul\0"), "null"),
        (read("twice.txt", offset=0), "starts at 1"),
        (write("twice.txt/below"), "twice.txt/below"),
        (edit("twice.txt", "a", "b"), "2 times"),
        (edit("twice.txt", "z", "b"), "is not in twice.txt"),
        (edit("twice.txt", "", "b"), "is empty"),
        (("read_result", {"seq": 1}), "no result 1"),
        (("read_result", {"seq": 2**40}), "no result"),
    ]

    results = call(*(mistake for mistake, _ in expected))

    for result, (_, words) in zip(results, expected, strict=True):
        assert result.startswith("error: ")
        assert words in result


def test_a_secret_is_never_sent_and_never_overwritten_by_its_mask(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "very-secret-value")
    file = project.write(".env", "TOKEN=very-secret-value\nDEBUG=0\n")
    calls = [
        read(".env"),
        write(".env", f"TOKEN={MASK}\nDEBUG=1\n"),
        edit(".env", "DEBUG=0", f"COPY={MASK}"),
        edit(".env", "DEBUG=0", "DEBUG=1"),
    ]
    run, model = run_script(project, [Say(calls=calls), DONE], agent={"system_prompt": "Mind very-secret-value"})

    assert [result.is_error for result in results_of(run)] == [False, True, True, False]
    assert file.read_text() == "TOKEN=very-secret-value\nDEBUG=1\n"
    assert b"very-secret" not in model.requests[-1].body


def test_a_cut_result_can_be_read_back(project):
    project.write("long.txt", "a" * 5000 + "needle" + "z" * 5000)
    script = [Say(calls=[read("long.txt")]), Say(calls=[("read_result", {"seq": 3, "offset": 5000, "limit": 6})]), DONE]
    _, model = run_script(project, script, agent={"context": {"max_result_tokens": 200}})

    [cut], [page] = (request.results for request in model.requests[1:])
    assert "needle" not in cut
    assert "read_result(seq=3)" in cut
    assert page == "needle\n[5000 more characters from offset=5006]"


def test_parallel_commands_run_at_once_and_file_tools_in_their_turn(project):
    def meeting(mine, other):
        return shell(f"touch {mine}; until [ -e {other} ]; do sleep 0.02; done; cat note")

    calls = [write("note", "one"), edit("note", "one", "two"), meeting("a", "b"), meeting("b", "a"), read("b")]
    _, model = run_script(project, [Say(calls=calls), DONE], agent={"idle_timeout": "60s"})

    assert model.requests[1].results[2:] == ["two", "two", "(the file is empty)"]


def test_a_loop_of_links_is_no_way_out_of_the_workspace(project, call):
    (project.workspace / "loop").symlink_to("loop")
    (project.workspace / "out").symlink_to(project.root)
    [result] = call(("write_file", {"path": "loop/../out/escaped", "content": "x"}))
    assert result.startswith("error: ")
    assert not (project.root / "escaped").exists()
