"""STATE.md: a view of the run between our two markers, in a file that is otherwise other people's."""

import glob
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from supervisor.git.durable import write_durably
from supervisor.git.repository import Repository
from supervisor.ledger.markdown import BEGIN, END, defused
from supervisor.model.clock import local
from supervisor.model.run import Escalation, Status
from supervisor.model.text import one_line
from supervisor.reports import page
from supervisor.reports.evidence import run_evidence
from supervisor.reports.progress import Progress
from supervisor.reports.totals import branch_facts, spend_line, status_line

SIZE_LIMIT = 5_000_000
_BEGIN, _END = BEGIN.encode(), END.encode()


def render(progress: Progress, escalation: Escalation | None) -> str:
    run = progress.run
    working = run.status is Status.RUNNING and progress.in_iteration
    facts = [
        f"- Status: {status_line(run)}" + (f", in iteration {run.iterations + 1}" if working else ""),
        f"- Last run: {run.id}, updated {local(run.updated_at)}",
        f"- Agent: {defused(one_line(run.agent))}",
        *(f"- {label}: {defused(value)}" for label, value in (run_evidence(run) | branch_facts(run)).items()),
    ]
    if run.status is Status.WAITING and run.waiting_until:
        facts.insert(1, f"- Waiting until: {local(run.waiting_until)} ({run.waiting_for})")
    return "# Loop state\n\n" + page.sections(
        {
            "Goal": page.goal_text(progress),
            "Status": "\n".join(facts),
            "Progress": spend_line(run),
            **page.work_so_far(progress),
            "Current failure": page.current_failure(progress) or "None.",
            "Waiting for a person": _needs(progress, escalation),
        }
    )


def _needs(progress: Progress, escalation: Escalation | None) -> str:
    if escalation:
        reason = defused(one_line(escalation.reason, 1000))
        return f"{escalation.trigger}: {reason}\n\n    {escalation.command}"
    if progress.run.status in (Status.PAUSED, Status.INTERRUPTED):
        return f"The run is {progress.run.status}. To go on:\n\n    {page.resume_command(progress.run)}"
    return "Nothing."


def write(progress: Progress, escalation: Escalation | None) -> None:
    """Replace our part of the file, all at once. Raises `OSError` and leaves the file as it was, if it cannot."""
    if not (path := progress.goal.state_file):
        return
    if progress.goal.workspace.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    old, mode = _read(path)
    head, tail = _around_our_part(old)
    ours = f"{BEGIN}\n{render(progress, escalation)}\n{END}".encode(errors="replace")
    if mode is None and (repository := Repository.around(path.parent)):
        repository.exclude(path)
    _replace(path, head + ours + tail, mode)


@contextmanager
def hidden(path: Path | None, workspace: Path) -> Iterator[None]:
    """Without our part, which a formatter or a search of the workspace would count against the agent."""
    ours = b""
    with suppress(OSError):
        if path and path.is_relative_to(workspace):
            old, mode = _read(path)
            head, tail = _around_our_part(old)
            if ours := old[len(head) : len(old) - len(tail)] if _END in old else b"":
                theirs = head.rstrip(b"\n") + b"\n" if head.strip() and not tail.strip() else head + tail.lstrip(b"\n")
                _replace(path, theirs, mode) if theirs.strip() else path.unlink()
    try:
        yield
    finally:
        with suppress(OSError):
            if path and ours:
                now, _ = _read(path)
                head, tail = _around_our_part(now)
                _replace(path, old if now == theirs or not now else head + ours + tail, mode)


def kept_out_of_commits(path: Path | None, workspace: Path) -> AbstractContextManager[None]:
    """A file that is the user's own cannot be excluded from git, so our part leaves it while an agent works."""
    repository = Repository.around(path.parent) if path and path.is_relative_to(workspace) else None
    return hidden(path if path and repository and repository.would_commit(path) else None, workspace)


def _replace(path: Path, data: bytes, mode: int | None) -> None:
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(path: Path | None) -> None:
    """Of a write that a crash cut short."""
    with suppress(OSError):
        for leftover in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp") if path else ():
            leftover.unlink()


def notes(path: Path | None) -> str:
    """What people and the agent have written around our part."""
    return _notes(path).decode("utf-8-sig", errors="replace").strip()


def _notes(path: Path | None) -> bytes:
    try:
        head, tail = _around_our_part(_read(path)[0]) if path else (b"", b"")
    except OSError:
        return b""
    return (head + tail).strip()


class Notes(NamedTuple):
    file: Path
    text: bytes


def keep_notes(path: Path | None, records: Path, iterations: int) -> None:
    """No checkpoint holds the file, so its notes are copied before the setup and each launch of the agent."""
    copy, text = _copy_of_notes(records, iterations), _notes(path)
    earlier = copy.read_bytes() if copy.exists() else b""
    if not _holds(earlier, text):
        write_durably(copy, text if _holds(text, earlier) else earlier + b"\n\n" + text)


def lost_notes(path: Path | None, records: Path, iterations: int | None) -> Notes | None:
    """The notes that the next iteration began with, if the file no longer has them."""
    if path is None or iterations is None or not (copy := _copy_of_notes(records, iterations)).exists():
        return None
    text = copy.read_bytes()
    return None if _holds(_notes(path), text) else Notes(path, text)


def _holds(text: bytes, part: bytes) -> bool:
    return set(filter(None, part.splitlines())) <= set(text.splitlines())


def put_back(lost: Notes) -> None:
    """Above what the file has now, so that nothing else is lost in its turn."""
    data, mode = _read(lost.file)
    lost.file.parent.mkdir(parents=True, exist_ok=True)
    _replace(lost.file, lost.text + b"\n\n" + data.lstrip(b"\n"), mode)


def _copy_of_notes(records: Path, iterations: int) -> Path:
    return records / "notes" / f"before-iteration-{iterations + 1}.md"


def _read(path: Path) -> tuple[bytes, int | None]:
    """The agent may have put anything there: a link to follow, a pipe to hang on."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return b"", None
    try:
        info = os.fstat(descriptor)
        if not stat.S_ISREG(info.st_mode) or info.st_size > SIZE_LIMIT:
            raise OSError(f"{path} is not a plain file of under {SIZE_LIMIT:,} bytes")
        data = os.read(descriptor, SIZE_LIMIT)
    finally:
        os.close(descriptor)
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", errors="replace").encode()
    return data, stat.S_IMODE(info.st_mode)


def _around_our_part(data: bytes) -> tuple[bytes, bytes]:
    """Only a pair of markers encloses our part. A stray one is somebody's text."""
    first = data.find(_BEGIN)
    end = data.find(_END, first) if first >= 0 else -1
    if end < 0:
        return (data + b"\n" * (1 if data.endswith(b"\n") else 2) if data else b""), b"\n"
    return data[: data.rfind(_BEGIN, 0, end)], data[end + len(_END) :]
