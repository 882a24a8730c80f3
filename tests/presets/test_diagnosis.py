"""A provider's diagnosis is not the agent's failure, and the agent's words are not diagnosis."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from supervisor.agents.programs.events import Failure
from supervisor.agents.programs.launch import diagnose
from supervisor.agents.programs.opencode import OpenCode
from supervisor.agents.protocol import Ending
from supervisor.agents.provider_errors import Cause
from supervisor.process.confinement import Access
from tests.presets.bench import HANG, NAMES, NOON, Bench, recording
from tests.presets.scripts import ending, fails, prints, runs, says

each_program = pytest.mark.parametrize("name", NAMES)
STREAM_ERROR = (
    'timestamp=2026-12-25T12:00:00.000Z level=ERROR run=1 message="stream error" providerID=p modelID=m small=false '
    'agent=build mode=primary error.error="AI_APICallError: {}"\n'
)


def at(*fields):
    return datetime(*fields, tzinfo=UTC)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("You've hit your limit · resets 2pm (UTC)", at(2026, 12, 25, 14)),
        ("You've hit your session limit · resets 1:30am (Asia/Tokyo)", at(2026, 12, 25, 16, 30)),
        ("You've hit your limit · resets 12am (UTC)", at(2026, 12, 26)),
        ("You've hit your limit · resets 9am (UTC)", at(2026, 12, 26, 9)),
        ("You've hit your weekly limit · resets Jan 2 at 4pm (America/Recife)", at(2027, 1, 2, 19)),
        ("You've hit your weekly limit · resets Dec 27, 4pm (UTC)", at(2026, 12, 27, 16)),
        ("Claude AI usage limit reached|1798207200", at(2026, 12, 25, 14)),
        ("You\u2019ve hit your usage limit. Purchase more credits or try again at 2:46 PM.", at(2026, 12, 25, 13, 46)),
        ("You've hit your usage limit. Try again at Dec 28th, 2026 9:05 AM.", at(2026, 12, 28, 8, 5)),
        ("You've hit your usage limit. Try again in 2 days 17 hours 14 minutes.", at(2026, 12, 28, 5, 14)),
        ("You have exhausted your capacity. Your quota will reset after 4h28m20s.", at(2026, 12, 25, 16, 28, 20)),
        ("Please check your plan and billing details. Please retry in 23.5s.", at(2026, 12, 25, 12, 0, 23, 500_000)),
        ("Usage limit reached. It resets in 1 hour and 5 minutes", at(2026, 12, 25, 13, 5)),
        # Each of these is a limit too, but says nothing that can be waited for.
        ("You've hit your limit · resets 12pm (UTC)", None),
        ("You've hit your limit · resets 11:55am (UTC)", None),
        ("You've hit your limit · resets 2pm (Mars/Olympus)", None),
        ("You've hit your limit · resets Feb 30 at 2pm", None),
        ("You've hit your usage limit. Try again in 9999999 days.", None),
        ("You've hit your usage limit. Try again in 400 days.", None),
        ("You've hit your usage limit. Try again later.", None),
    ],
)
def test_resets(message, expected):
    diagnosis = diagnose(Failure(message), NOON, "Europe/Berlin")
    assert (diagnosis.cause, diagnosis.retry_at) == (Cause.USAGE_LIMIT, expected)


def test_a_reset_without_a_zone_is_in_local_time_also_across_a_change_of_the_clocks(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        diagnosis = diagnose(Failure("Usage limit. Try again at 9:00 AM."), at(2027, 3, 14, 3))
    time.tzset()
    assert diagnosis.retry_at == at(2027, 3, 14, 13)


@pytest.mark.parametrize(
    ("message", "status", "kind"),
    [
        ("OAuth token has expired. Please obtain a new token or refresh your existing token.", 0, Cause.LOGIN),
        ("Your access token could not be refreshed. Please log out and sign in again.", 0, Cause.LOGIN),
        ("API key not valid. Please pass a valid API key.", 400, Cause.LOGIN),
        ("Please set an Auth method in your settings.json", 0, Cause.LOGIN),
        (
            "Failed to refresh OAuth token: another Claude Code process is refreshing it. Or sign in again",
            401,
            Cause.BUSY,
        ),
        ("OAuth access token could not be refreshed: another process is holding the refresh lock", 0, Cause.BUSY),
        ("Codex ran out of room in the model's context window.", 0, Cause.OVERFLOW),
        ("Request too large: Limit 30000, Requested 31538", 429, Cause.TOO_LARGE),
        ("Rate limit reached for this API key", 429, Cause.BUSY),
        ("You exceeded your current quota, please check your plan and billing details.", 429, Cause.CREDIT),
        ("Rate limit reached for requests. Add a payment method at /account/billing to raise it.", 429, Cause.BUSY),
        ("Check your plan and billing details. Quota exceeded for metric: requests per day", 429, Cause.USAGE_LIMIT),
        ("API Error: 529 Overloaded", 0, Cause.BUSY),
        ("The authentication service is down", 503, Cause.BUSY),
        ("stream disconnected before completion: error sending request", 0, Cause.BUSY),
        ("API Error: Connection error.", 0, Cause.BUSY),
        ("There's an issue with the selected model (nope).", 404, Cause.SETTINGS),
        ("Missing environment variable: `MY_API_KEY`.", 0, Cause.SETTINGS),
        ("Prompt is too long", 400, Cause.OVERFLOW),
        ("Please reduce the length of the messages or completion.", 400, Cause.OVERFLOW),
        ("Your prompt was flagged as potentially violating our usage policy.", 400, Cause.REFUSAL),
        ("Cannot read properties of undefined, in chunk 401 at line 429", 0, Cause.OTHER),
    ],
)
def test_kinds(message, status, kind):
    assert diagnose(Failure(message, status), NOON).cause is kind


@each_program
def test_the_words_of_its_work_are_never_trouble(name, tmp_path):
    words = "API Error: 401 Unauthorized. Not logged in. You've hit your usage limit · resets 2pm (UTC)"
    bench = Bench(tmp_path, name)
    work = runs(name, "cat errors.txt", words) + says(name, words)
    bench.program.will(work + ending(name), stderr=words).will(work, stderr=words, then="exit 1")
    assert [bench.work().ending for _ in range(2)] == [Ending.FINISHED, Ending.CRASHED]


@each_program
def test_an_expired_login_counts_though_the_program_exits_0(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will(fails(name, "Request had invalid authentication credentials."), then="exit 0")
    reply = bench.work()
    assert reply.ending is Ending.ENVIRONMENT
    assert f"run `{name}" in reply.reason


@pytest.mark.parametrize(("then", "expected"), [("echo new >login", Ending.BUSY), (":", Ending.ENVIRONMENT)])
def test_a_login_that_another_sandbox_has_renewed_meanwhile_is_tried_again(then, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("supervisor.agents.programs.launch._RENEWAL_SECONDS", 0.1)
    bench = Bench(tmp_path, "claude")
    (tmp_path / "login").write_text('{"refreshToken": "old"}')
    bench.executor = bench.executor.granted(Access(logins=(tmp_path / "login",)))
    bench.program.will(fails("claude", "Failed to authenticate: OAuth session expired"), then=then)
    assert bench.work().ending is expected


def test_an_error_event_counts_though_the_result_claims_success(tmp_path):
    bench = Bench(tmp_path, "claude")
    *events, result = recording("claude", "no_key")
    bench.program.will([*events, result | {"is_error": False}])
    assert bench.work().ending is Ending.ENVIRONMENT


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_retries_of_a_refused_login_are_not_sat_through(name, tmp_path):
    bench = Bench(tmp_path, name)
    retry = next(event for event in recording(name, "http401") if "api_retry" in str(event) or "Reconn" in str(event))
    bench.program.will([retry] * 3, then=HANG).will([retry, *recording(name, "success")])
    assert bench.work(timeout=None, idle_timeout=None).ending is Ending.ENVIRONMENT
    assert bench.work().ending is Ending.FINISHED


def test_a_short_outage_is_left_to_the_program_and_a_long_one_is_not(tmp_path):
    bench = Bench(tmp_path, "claude")
    retry = {"type": "system", "subtype": "api_retry", "error_status": 529, "retry_delay_ms": 30_000}
    bench.program.will([retry] * 9, then="sleep 0.3\n" + prints(recording("claude", "success")))
    bench.program.will([retry | {"retry_delay_ms": 600_000}], then=HANG)
    assert bench.work().ending is Ending.FINISHED
    reply = bench.work(timeout=None)
    assert (reply.ending, reply.retry_at) == (Ending.BUSY, NOON + timedelta(minutes=10))


def test_a_limit_that_extra_usage_covers_is_no_trouble(tmp_path):
    bench = Bench(tmp_path, "claude")
    limit = next(event for event in recording("claude", "usage_limit") if event["type"] == "rate_limit_event")
    *events, result = recording("claude", "success")
    bench.program.will([*events, limit, result])
    assert bench.work().ending is Ending.FINISHED


@pytest.mark.parametrize(
    ("said", "retry_silence", "retry_at"),
    [
        ("Usage limit reached. It resets in 2 hours.", 600, NOON + timedelta(hours=2)),
        ("You have exhausted your daily quota", 600, None),
        ("Words that nobody foresaw", 0, None),
    ],
)
def test_opencodes_silent_wait_is_not_sat_through(said, retry_silence, retry_at, tmp_path, monkeypatch):
    monkeypatch.setattr(OpenCode, "retry_silence", retry_silence)
    bench = Bench(tmp_path, "opencode")
    bench.program.will([], stderr=STREAM_ERROR.format(said), then=HANG)
    reply = bench.work(timeout=None)
    assert (reply.ending, reply.retry_at) == (Ending.BUSY, retry_at)
    assert said in reply.reason


def test_one_refusal_among_tools_that_ran_is_no_trouble(tmp_path):
    bench = Bench(tmp_path, "gemini")
    bench.program.will(runs("gemini", "ls", "a.py") + recording("gemini", "denied"))
    assert bench.work().ending is Ending.FINISHED


@each_program
def test_an_error_of_no_known_cause_is_a_crash_only_after_some_work(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will(fails(name, "Something odd")).will(runs(name, "ls", "a.py") + fails(name, "Something odd"))
    for expected in (Ending.ENVIRONMENT, Ending.CRASHED):
        reply = bench.work()
        assert reply.ending is expected
        assert "Something odd" in reply.reason


def test_a_result_that_no_model_gave_is_the_environments_fault(tmp_path):
    bench = Bench(tmp_path, "claude")
    bench.program.will([{"type": "result", "result": "A hook has blocked the prompt"}])
    reply = bench.work()
    assert reply.ending is Ending.ENVIRONMENT
    assert "A hook has blocked" in reply.reason


def test_a_program_that_hangs_before_it_begins_is_the_environments_fault(tmp_path):
    bench = Bench(tmp_path, "gemini")
    bench.program.will(["Open a browser? [Y/n]"], then=HANG)
    reply = bench.work(idle_timeout=0.5)
    assert reply.ending is Ending.ENVIRONMENT
    assert "Open a browser?" in reply.reason


@pytest.mark.parametrize(
    ("failures", "expected"),
    [
        ({"pwd": "bwrap: No permissions to create new namespace"}, Ending.ENVIRONMENT),
        ({"pwd": "jail is broken", "ls": "jail is broken"}, Ending.ENVIRONMENT),
        ({"pytest": "1 failed"}, Ending.FINISHED),
        ({"pytest": "1 failed", "cat a": "No such file"}, Ending.FINISHED),
        ({"grep a x": "", "grep b x": ""}, Ending.FINISHED),
    ],
)
def test_tools_that_fail_alike_whatever_is_asked_are_dead(failures, expected, tmp_path):
    failed = {"type": "command_execution", "status": "failed", "exit_code": 1}
    items = [
        failed | {"id": command, "command": command, "aggregated_output": out} for command, out in failures.items()
    ]
    lines = [{"type": "item.completed", "item": item} for item in items]
    bench = Bench(tmp_path, "codex")
    bench.program.will(lines + ending("codex")).will(runs("codex", "date", "Monday") + lines + ending("codex"))
    reply = bench.work()
    assert reply.ending is expected
    assert expected is Ending.FINISHED or failures["pwd"] in reply.reason
    assert bench.work().ending is Ending.FINISHED


@pytest.mark.parametrize(
    "said",
    [
        "You hit your spend cap set by the owner of your workspace.",
        "To use Codex with your ChatGPT plan, upgrade to Plus.",
        "API Error: 400 You have reached your specified API usage limits. Access resets in 2 days.",
        "status 429: project_spend_limit_exceeded",
        "Quota exceeded for metric: requests, limit: 0. Please retry in 57s.",
    ],
)
def test_a_spend_cap_is_not_waited_for(said, tmp_path):
    bench = Bench(tmp_path, "codex")
    bench.program.will(runs("codex", "ls", "a.py") + fails("codex", said))
    reply = bench.work()
    assert reply.ending is Ending.ENVIRONMENT
    assert said in reply.reason


@pytest.mark.parametrize(
    ("stderr", "code", "expected", "reason"),
    [
        ("Warning: few colours\nerror: unknown option '--nope'\n", 1, Ending.ENVIRONMENT, "(error: unknown option"),
        ("env: node: No such file or directory\n", 127, Ending.ENVIRONMENT, "node: No such file"),
        ("That flag cannot be used with root privileges\n", 1, Ending.ENVIRONMENT, "with root privileges"),
        ("Segmentation fault\n", 139, Ending.ENVIRONMENT, "Segmentation fault"),
        ("", 0, Ending.ENVIRONMENT, "without a reply"),
    ],
)
def test_a_program_that_never_begins(stderr, code, expected, reason, tmp_path):
    bench = Bench(tmp_path, "claude")
    bench.program.will([], stderr=stderr, then=f"exit {code}")
    reply = bench.work()
    assert reply.ending is expected
    assert reason in reply.reason
