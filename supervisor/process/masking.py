"""Finds the secrets in an environment, and hides them in text."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

from supervisor.model.text import plain

MASK = "[secret:masked]"

_Value = TypeVar("_Value")

# Anything shorter turns up in ordinary text, where a mask would spoil the agent's work.
_SHORTEST = 8

_SECRET_NAME = re.compile(
    r"""(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|(API|ACCESS|ACCOUNT|PRIVATE|SECRET)KEY)S?\d*(_|$)
      | (^|_)(KEYS?|PASS|PW|PAT|CREDS|AUTH|AUTHORIZATION|BEARER|JWT|COOKIES?|DSN|SALT|WEBHOOK)\d*(_|$)
      | ._PWD$ | ^SUPERVISOR_NOTIFY""",
    re.VERBOSE,
)
_SETTING_NAME = re.compile(
    r"""_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|EMAIL|TYPE|MODE|METHOD|PROVIDER|BACKEND|HELPER|STORE|HOST|DOMAIN)$
      | (TOKEN|AUTH)_(URL|URI|ENDPOINT)$ | ^GIT_CONFIG_KEY_ | PUBLIC_KEY""",
    re.VERBOSE,
)
_SECRET_SHAPE = re.compile(
    r"""(?<![\w/.-])(
        (sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza|gsk_|xai-|pypi-Ag)[\w-]{16,}
      | (hf|npm)_[A-Za-z0-9]{30,} | A[KS]IA[A-Z0-9]{16} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
      | https://(hooks\.slack\.com|discord(app)?\.com/api/webhooks)/\S+
    ) | -----BEGIN[A-Z ]*PRIVATE\ KEY(?s:.*)""",
    re.VERBOSE,
)
_URL_LOGIN = re.compile(r"://(?P<user>[^\s/:@]*)(?::(?P<password>[^\s/]+))?@")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(?:=|":\s*")((?<=")[^"]+|[^\s"'&;,]+)""")
_HARMLESS = re.compile(
    r"""[-+]?[\d.,_]{1,15} | -----(BEGIN|END)[A-Z ]*----- | [\w./-]+\.(json|pem|key|p12|txt|ya?ml)
      | disabled | required | optional | undefined | password | postgres | changeme | localhost | development
      | production | placeholder | not[-_ ]?(needed|required|set|used) | lm-studio | anything""",
    re.VERBOSE | re.IGNORECASE,
)


class Masker:
    """Call it on a text, or on a JSON value, to get a copy with `MASK` in place of each secret."""

    def __init__(self, forms: Iterable[str] = ()) -> None:
        self._forms = tuple({form for form in forms if form not in MASK})

    @classmethod
    def for_environment(cls, env: Mapping[str, str], also: Iterable[str] = ()) -> Self:
        """Hides the secrets in `env`, and the values in `also`, whatever they look like."""
        return cls().including(env, also)

    def including(self, env: Mapping[str, str], also: Iterable[str] = ()) -> Self:
        secrets = {secret for name, value in env.items() for secret in _secrets_in(name, value)}
        secrets.update(secret for value in also for secret in _secrets_in("SECRET", value))
        return type(self)([*self._forms, *(form for secret in secrets for form in _forms_of(secret))])

    def __call__(self, value: _Value) -> _Value:
        return cast(_Value, self._mask(value)) if self._forms else value

    def settle(self, text: str) -> tuple[str, str]:
        """Split a stream's text so far into a masked part, and a raw end that may yet turn out to be a secret."""
        cut = min((_unfinished(form, text) for form in self._forms), default=len(text))
        spans = self._spans(text)
        cut = next((start for start, end in spans if start < cut < end), cut)
        return _covered(text[:cut], [span for span in spans if span[1] <= cut]), text[cut:]

    def finish(self, rest: str) -> str:
        """Mask what `settle` still held when the stream ended: the writer may have been killed in mid-secret."""
        return MASK if len(rest) >= _SHORTEST else self(rest)

    def _mask(self, value: Any) -> Any:
        if isinstance(value, str):
            # Colour codes can split a secret, as grep's do, and whatever shows the text strips them.
            if "\x1b" in value and self._spans(stripped := plain(value)):
                value = stripped
            return _covered(value, self._spans(value))
        if isinstance(value, dict):
            return {self._mask(key): self._mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask(item) for item in value]
        if isinstance(value, tuple):
            return tuple(self._mask(item) for item in value)
        return value

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Where the secrets are. Those that overlap are joined, as replacing one would leave part of the other."""
        found = []
        for form in self._forms:
            start = text.find(form)
            while start >= 0:
                found.append((start, start + len(form)))
                start = text.find(form, start + len(form))
        spans: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if spans and start < spans[-1][1]:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        return spans


def _covered(text: str, spans: list[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return MASK.join([*kept, text[position:]])


def _unfinished(form: str, text: str) -> int:
    """Where the end of `text` begins to spell `form` without completing it; `len(text)` if it doesn't."""
    start = text.find(form[0], max(0, len(text) - len(form) + 1))
    while start >= 0 and not form.startswith(text[start:]):
        start = text.find(form[0], start + 1)
    return start if start >= 0 else len(text)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    candidates = [match[0] for match in _SECRET_SHAPE.finditer(value)]
    candidates += [item for key, item in _ASSIGNMENT.findall(value) if _is_secret_name(key)]
    if _is_secret_name(name):
        candidates.append(value)
    for login in _URL_LOGIN.finditer(value):
        user, password = login["user"], login["password"]
        if password and _is_harmless(password):
            yield f"{user}:{password}@"  # too common a word to hide anywhere but here
        elif password:
            candidates += [password, unquote(password)]
        elif len(user) >= 2 * _SHORTEST:
            candidates.append(user)  # a token in place of a login
    for candidate in candidates:
        yield from (piece for piece in _pieces(candidate.strip()) if not _is_harmless(piece))


def _pieces(secret: str) -> list[str]:
    """The secret, and the parts that get printed alone: a key's lines, a list's items, the token after `Bearer`."""
    lines = [line.strip() for line in re.split(r"\n|\\n", secret)]
    words = [word for word in re.split(r"[\s,]+", secret) if len(word) >= 2 * _SHORTEST]
    return [secret, *lines, *words]


def _is_secret_name(name: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).upper()
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)


def _is_harmless(value: str) -> bool:
    if re.match(r"(~|\.\.?)?/", value):
        # One base64 key in 64 starts with a slash too.
        return not re.fullmatch(r"[A-Za-z0-9+/=]{24,}", value) or os.access(value, os.F_OK)
    return len(value) < _SHORTEST or bool(_HARMLESS.fullmatch(value))


def _forms_of(secret: str) -> set[str]:
    """As it is, and as JSON, JSON within JSON, Python or a URL would write it."""
    raw = secret.encode(errors="surrogateescape")
    escaped = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {
        secret,
        raw.decode(errors="replace"),
        repr(secret)[1:-1],
        *escaped,
        *(form.replace("/", r"\/") for form in escaped),
        *(json.dumps(form, ensure_ascii=False)[1:-1] for form in escaped),
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
    }
