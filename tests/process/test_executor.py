import os
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from supervisor.errors import SetupError
from supervisor.process import system
from supervisor.process.lock import Lock, is_held
from supervisor.process.masking import MASK
from tests.support import PATIENCE, ROOT, alive, wait_for

linux_only = pytest.mark.skipif(not system.LINUX, reason="needs Linux")

# Leaves the session and its parent, ignores SIGTERM, and has written its id when the next command runs.
STRAY = "(setsid sh -c 'trap \"\" TERM; echo $$ > stray; exec sleep 600' &); until [ -s stray ]; do sleep 0.01; done"


def pid_in(path):
    return int(wait_for(lambda: path.exists() and path.read_text().strip(), path.name))


@pytest.fixture
def supervisor(folder, tmp_path):
    """Starts a process that holds a lock and runs Python code with a `shell`."""
    started = []

    def start(code):
        prelude = (
            "import os, pathlib, signal, subprocess\n"
            "from supervisor.process.executor import Lock, Masker, Executor\n"
            f"lock = Lock.acquire(pathlib.Path({str(tmp_path / 'lock')!r}))\n"
            "shell = Executor(pathlib.Path.cwd(), os.environ, Masker(), lock)\n"
        )
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        started.append(subprocess.Popen([sys.executable, "-c", prelude + code], cwd=folder.path, env=env, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_output_and_exit_code(shell):
    merged = shell.run("echo out; echo err >&2; exit 3")
    assert (merged.ending, merged.exit_code, merged.output, merged.size) == ("exited", 3, "out\nerr\n", 8)
    assert not merged.ok
    lines, error_lines = [], []
    apart = shell.run(
        r"printf 'a\r\n\nb'; echo err >&2", merge=False, on_line=lines.append, on_error_line=error_lines.append
    )
    assert (apart.ok, apart.errors, lines, error_lines) == (True, "err\n", ["a", "", "b"], ["err"])


def test_any_bytes_become_text_that_can_be_stored(shell):
    assert shell.run(r"printf 'caf\303\251 \377\0!\303'").output == "café \ufffd!\ufffd"
    assert shell.run(["printf", "%s", "日本 $HOME"]).output == "日本 $HOME"


@pytest.mark.parametrize(("command", "size"), [("cat", 3_000_000), ("true", 0), ("head -c 300000 /dev/zero", 300_000)])
def test_input_of_any_size_whether_or_not_it_is_read(shell, command, size):
    finished = shell.run(command, stdin="é\n" * 1_000_000)
    assert (finished.ok, finished.size) == (True, size)


def test_input_may_answer_output(shell):
    replies, lines = ["one\n"], []

    def hear(line):
        lines.append(line)
        replies.append("two\n" if line == "one" else None)

    assert shell.run("cat", stdin=lambda: replies.pop() if replies else "", on_line=hear).ok
    assert lines == ["one", "two"]


def test_the_environment_is_what_was_given(shell):
    private = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "SUPERVISOR_WEB_TOKEN", "SUPERVISOR_DATABASE_URL", "SUPERVISOR_NOTIFY"]
    finished = shell.with_env(dict.fromkeys([*private, "PWD", "KEPT"], "x")).run(["env"])
    assert set(finished.output.splitlines()) == {f"PATH={shell.env['PATH']}", f"PWD={shell.cwd}", "KEPT=x"}


def test_the_child_gets_a_secret_and_its_output_does_not_hold_it(shell):
    shell = shell.with_env({"API_KEY": "0a1b2c3d4e5f"})
    assert shell.run("printf 0a1b2c; sleep 0.02; echo 3d4e5f; echo $API_KEY | tee key").output == f"{MASK}\n" * 2
    assert (shell.cwd / "key").read_text() == "0a1b2c3d4e5f\n"
    assert "0a1b2c" not in repr(shell)


@linux_only
def test_children_started_at_once_inherit_nothing(shell, tmp_path):
    with Lock.acquire(tmp_path / "lock") as lock, ThreadPoolExecutor(8) as pool:
        runs = pool.map(replace(shell, lock=lock).run, [["ls", "/proc/self/fd"]] * 8)
        assert {finished.output for finished in runs} == {"0\n1\n2\n3\n"}  # 3 is the folder that ls reads
    signals = shell.run(["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]).output
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in signals.splitlines()] == [0, 0]


def test_a_huge_line_keeps_head_and_tail_and_the_next_is_read(shell):
    lines = []
    tracemalloc.start()
    try:
        command = r"printf A; head -c 20000000 /dev/zero | tr '\0' x; printf 'Z\nresult\n'"
        finished = shell.run(command, on_line=lines.append, limit=1000, max_line=200)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000
    assert (lines[0][:2], lines[0][-2:], lines[1:]) == ("Ax", "xZ", ["result"])
    assert len(lines[0]) <= 200
    assert (finished.output[:2], finished.output[-10:], finished.size) == ("Ax", "xZ\nresult\n", 20_000_010)
    assert len(finished.output) <= 1000


@pytest.mark.parametrize("command", ["yes", "sleep 600", "exec >&- 2>&-; sleep 600", "kill -STOP $$"])
def test_the_timeout_fires(shell, command):
    finished = shell.run(command, timeout=0.1)
    assert (finished.ending, finished.ok) == ("timeout", False)
    assert len(finished.output) <= 64_000


def test_silence_is_ended_but_time_in_a_callback_is_not_silence(shell):
    assert shell.run("sleep 600", idle_timeout=0.05).ending == "idle"

    def slow(line):
        if line == "one":
            (shell.cwd / "seen").touch()
            wait_for((shell.cwd / "done").exists)

    command = "echo one; until [ -e seen ]; do echo; sleep 0.01; done; sleep 1.1; echo two; touch done"
    assert shell.run(command, idle_timeout=1, on_line=slow).ok


def test_a_stopped_child_may_say_its_last_words_and_a_script_goes_no_further(shell):
    lines = []
    command = "trap 'echo bye; exit 0' TERM; sh -c 'echo ready; sleep 600; touch late' & wait"
    finished = shell.run(command, on_line=lines.append, stop=lambda: bool(lines))
    assert (finished.ending, finished.exit_code, finished.ok, lines[-1]) == ("stopped", 0, False, "bye")
    assert not (shell.cwd / "late").exists()


@linux_only
@pytest.mark.parametrize(
    ("then", "exit_code"),
    [("exit 0", 0), ("kill 0", 143), ("kill -9 0", 137), ("kill $PPID; exit 4", 4), ("kill -STOP $PPID; exit 5", 5)],
)
def test_no_stray_outlives_its_command(shell, then, exit_code):
    assert shell.run(f"{STRAY}; {then}").exit_code == exit_code
    assert not alive(pid_in(shell.cwd / "stray"))


@linux_only
def test_no_stray_outlives_a_keeper_that_the_agent_killed(shell):
    assert shell.run(f"{STRAY}; echo $$ > agent; kill -9 $PPID; sleep 600").exit_code == 137
    assert not any(alive(pid_in(shell.cwd / name)) for name in ("stray", "agent"))


@linux_only
def test_a_callback_that_raises_ends_the_tree(shell):
    with pytest.raises(ZeroDivisionError):
        shell.run(f"{STRAY}; yes | head -n 100000; sleep 600", on_line=lambda _: 1 / 0)
    assert not alive(pid_in(shell.cwd / "stray"))


@linux_only
@pytest.mark.parametrize("call", ["shell.run({})", "subprocess.run(shell.guarded(['sh', '-c', {}]))"])
def test_after_kill_9_the_lock_is_free_only_when_the_tree_is_dead(supervisor, folder, tmp_path, call):
    process = supervisor(call.format(repr(f"{STRAY}; sleep 600")))
    stray = pid_in(folder.path / "stray")
    process.kill()
    process.wait()
    with Lock.acquire(tmp_path / "lock", wait=PATIENCE):
        assert not alive(stray)
    assert not is_held(tmp_path / "lock")


@linux_only
@pytest.mark.parametrize("then", [signal.SIGCONT, signal.SIGKILL])
def test_a_suspended_supervisor_suspends_the_tree_and_its_clock(supervisor, folder, then):
    command = f"{STRAY}; until [ -e go ]; do sleep 0.01; done; sleep 0.2"
    process = supervisor(f"print(shell.run({command!r}, timeout=3, idle_timeout=3).ending)")
    stray = psutil.Process(pid_in(folder.path / "stray"))
    process.send_signal(signal.SIGSTOP)
    past_the_timeout = time.monotonic() + 3
    wait_for(lambda: stray.status() == psutil.STATUS_STOPPED)
    if then == signal.SIGCONT:
        wait_for(lambda: time.monotonic() > past_the_timeout)
        (folder.path / "go").touch()
    process.send_signal(then)
    assert process.stdout.read() == ("exited\n" if then == signal.SIGCONT else "")
    wait_for(lambda: not alive(stray.pid))


def test_a_child_has_neither_our_terminal_nor_our_input(supervisor):
    process = supervisor(
        "import fcntl, termios; fcntl.ioctl(os.openpty()[1], termios.TIOCSCTTY); open('/dev/tty').close()\n"
        "print(shell.run('cat').ok, shell.run('read answer < /dev/tty').ok)"
    )
    assert process.stdout.readline() == "True False\n"


def test_ctrl_c_reaches_only_us_and_an_ignored_sigchld_hides_no_failure(supervisor, folder):
    process = supervisor(
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.signal(signal.SIGINT, lambda *_: open('go', 'w'))\n"
        "print(shell.run('echo $$ > agent; until [ -e go ]; do sleep 0.01; done; exit 7').exit_code)"
    )
    pid_in(folder.path / "agent")
    os.killpg(process.pid, signal.SIGINT)
    assert process.stdout.readline() == "7\n"


@linux_only
@pytest.mark.parametrize("ending", ["communicate", "terminate", "kill"])
def test_a_guarded_child_takes_its_tree_with_it(shell, ending):
    argv = shell.guarded(["sh", "-c", f"{STRAY}; cat; exit 6"])
    with subprocess.Popen(argv, cwd=shell.cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"ping\n")
        assert process.stdout.readline() == b"ping\n"
        getattr(process, ending)()
        assert process.wait() == {"communicate": 6, "terminate": 143, "kill": -9}[ending]
    wait_for(lambda: not alive(pid_in(shell.cwd / "stray")))


@pytest.mark.skipif(not os.access("/bin/ps", os.X_OK), reason="needs ps")
def test_ps_finds_a_family_where_there_is_no_proc(monkeypatch):
    monkeypatch.setattr(system, "LINUX", False)
    command = ["sh", "-c", "sleep 600 & echo $!; read _; kill $!"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as leader:
        child = int(leader.stdout.readline())
        assert system.family(leader.pid) == {child}


def test_what_cannot_be_started_fails_as_in_a_shell(shell):
    (shell.cwd / "data").touch()
    commands = (["absent"], ["./data"], "echo \0", "#" * 3_000_000)
    assert [shell.run(command).exit_code for command in commands] == [127, 126, 126, 126]


def test_a_vanished_workspace_is_named(shell):
    shell.cwd.rmdir()
    with pytest.raises(SetupError, match=f"workspace {shell.cwd}"):
        shell.run("true")


def test_a_keeper_takes_the_next_command_and_hands_it_nothing_of_the_last(shell, tmp_path):
    report = "echo $PPID; pwd; echo $FIRST; ls /dev/fd/"
    with Lock.acquire(tmp_path / "lock") as lock:
        keeper, _, _, *files = replace(shell.with_env({"FIRST": "1"}), lock=lock).run(report).output.split("\n")
    assert not is_held(tmp_path / "lock")

    assert replace(shell, cwd=tmp_path).run(report).output.split("\n") == [keeper, str(tmp_path), "", *files]
    assert files == ["0", "1", "2", "3", ""]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_what_befalls_an_idle_keeper_fails_no_command(shell, number):
    os.kill(int(shell.run("echo $PPID").output), number)
    assert shell.run("exit 3").exit_code == 3


@linux_only
def test_no_idle_keeper_outlives_a_killed_supervisor(supervisor):
    process = supervisor("print(shell.run('echo $PPID').output, flush=True); input()")
    keeper = int(process.stdout.readline())
    process.kill()
    wait_for(lambda: not alive(keeper), "the keeper to end")
