import pytest

from supervisor.agents.provider_errors import Cause, classify


def error(message, **fields):
    return {"error": {"message": message} | fields}


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, error("who are you?"), Cause.LOGIN),
        (403, "<html>Forbidden</html>", Cause.LOGIN),
        (400, [error("bad", details=[{"reason": "API_KEY_INVALID"}])], Cause.LOGIN),
        (402, None, Cause.CREDIT),
        (429, error("pay up", type="insufficient_quota"), Cause.CREDIT),
        (400, error("Your credit balance is too low"), Cause.CREDIT),
        (429, error("Insufficient balance. Top up"), Cause.CREDIT),
        (429, error("The project is past its monthly spending cap", status="RESOURCE_EXHAUSTED"), Cause.SPEND_CAP),
        (429, error("Your prepaid credits are depleted"), Cause.CREDIT),
        (400, error("This key is done", type="budget_exceeded"), Cause.SPEND_CAP),
        (403, error("The input did not pass moderation"), Cause.REFUSAL),
        (None, "Stopped by the content filtering policy", Cause.REFUSAL),
        (503, error("The content filter is down"), Cause.BUSY),
        (429, error("Over quota for now", status="RESOURCE_EXHAUSTED"), Cause.BUSY),
        (429, error("Limit 9000, Used 8900, Requested 700"), Cause.BUSY),
        (429, error("input is too long for this minute"), Cause.BUSY),
        (429, error("Limit 9000, Requested 9001"), Cause.TOO_LARGE),
        (413, "Payload Too Large", Cause.TOO_LARGE),
        (400, {"Error": {"Code": "ThrottlingException", "Message": "too many tokens"}}, Cause.BUSY),
        (429, error("Check your plan and billing details.", status="RESOURCE_EXHAUSTED"), Cause.BUSY),
        (400, error("That model is unavailable in your region"), Cause.OTHER),
        (502, "<a href='/login'>The gateway is down</a>", Cause.BUSY),
        (408, None, Cause.BUSY),
        (503, error("maximum context length service is down"), Cause.BUSY),
        (None, "connection refused", Cause.BUSY),
        (400, error("no", code="context_length_exceeded"), Cause.OVERFLOW),
        (400, {"message": "INPUT IS TOO LONG"}, Cause.OVERFLOW),
        (400, error("max_tokens: 99999 > 8192, the most for this model"), Cause.MAX_TOKENS),
        (400, error("maximum context length is 4000 (10 in the messages, 4000 in the completion)"), Cause.MAX_TOKENS),
        (404, error("no such model"), Cause.SETTINGS),
        (400, error("roles must alternate"), Cause.OTHER),
    ],
)
def test_an_error_is_judged_by_status_and_code_before_its_wording(status, body, cause):
    assert classify(status, body).cause is cause


@pytest.mark.parametrize(
    "words",
    [
        "The prompt token count of 9,000 exceeds the limit of 8,000",
        "Prompt exceeds max length",
        "input tokens exceeded",
        "input length exceeds context window",
        "model_max_prompt_tokens_exceeded",
        "ContextWindowExceededError",
        "context window exceeds limit",
        "exceeded max context length",
        "The request exceeded model token limit",
        "the request exceeds the available context",
        "That is greater than the context length",
        "The maximum prompt length is 8000",
    ],
)
def test_an_overflow_is_known_in_any_servers_words(words):
    assert classify(400, error(words)).cause is Cause.OVERFLOW


@pytest.mark.parametrize("words", ["messages.3.name: string too long", "input[2].id is too long", "tools exceed 128"])
def test_another_thing_that_is_too_long_is_no_overflow(words):
    assert classify(400, error(words)).cause is Cause.OTHER


@pytest.mark.parametrize(
    ("body", "limit", "size"),
    [
        (error("maximum context length is 4,096 tokens, and these resulted in 5,000 tokens"), 4096, 5000),
        (error("maximum context length is 4000 (3500 in the messages, 1000 in the completion)"), 3000, 3500),
        (error("prompt is too long: 1200 tokens > 1000 maximum"), 1000, 1200),
        (error("exceed context limit: 900 + 300 > 1000"), 700, 900),
        (error("token count (70) exceeds the maximum number of tokens allowed (50)"), 50, 70),
        (error("too big", type="exceed_context_size_error", n_prompt_tokens=300, n_ctx=256), 256, 300),
        (error("input is too long"), None, None),
    ],
)
def test_an_overflow_gives_the_sizes_that_it_names(body, limit, size):
    fault = classify(400, body)
    assert (fault.cause, fault.limit, fault.size) == (Cause.OVERFLOW, limit, size)


@pytest.mark.parametrize(
    ("body", "header", "seconds"),
    [
        (error("Try again in 250ms."), None, 0.25),
        (error("try again in 1m30.5s"), None, 90.5),
        (error("slow down", details=[{"retryDelay": "17s"}]), None, 17),
        (error("try again in 5s"), 60, 60),
        (error("slow down"), None, None),
    ],
)
def test_the_wait_comes_from_the_header_or_else_the_words(body, header, seconds):
    assert classify(429, body, header).retry_after == seconds


def test_the_message_is_the_providers_own_on_one_line():
    assert classify(401, error("bad\n\x1b[31mkey")).message == "HTTP 401: bad key"
