from supervisor.process.masking import Masker
from supervisor.reports import log
from supervisor.reports.log_reading import in_words, read_log


def test_the_log_stays_bounded_and_a_follower_misses_nothing_when_it_turns_over(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "FILE_LIMIT", 1000)
    file = log.LogFile(tmp_path)
    logger, numbers = log.make_logger(Masker(), file, run_id="r"), iter(range(100))

    def write_one():
        if (number := next(numbers, None)) is not None:
            logger.info("counted", number=number)
        return number is not None

    assert [event["number"] for event in read_log(tmp_path, write_one, poll=0)] == list(range(100))
    file.close()
    assert sum(path.stat().st_size for path in tmp_path.glob("*.jsonl")) < 2500


def test_an_event_in_words_is_one_plain_line():
    event = {"event": "output", "level": "info", "line": "\x1b[31m{red}\nnext"}
    assert in_words(event) == "  | {red} next"
