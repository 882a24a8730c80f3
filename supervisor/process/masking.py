"""Hides secrets in text."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, quote_plus

from supervisor.model.text import plain
from supervisor.process.secrets import SHORTEST, keys_in, secrets_in

MASK = "[secret:masked]"

_Value = TypeVar("_Value")
_LONGEST_KEY = 10_000
_KEY_SO_FAR = re.compile(r"PRIVATE KEY[A-Z ]*-----[A-Za-z0-9+/=\s]*-{0,5}(EN?)?\Z")


@dataclass(repr=False)
class Masker:
    """Call it on a text, or on a JSON value, to get a copy with `MASK` in place of each secret."""

    forms: frozenset[str] = frozenset()
    by_shape: bool = False
    public: Callable[[Collection[str]], Collection[str]] = lambda _: ()
    """Which of these the project holds already, so that they are no secrets."""

    @classmethod
    def for_environment(cls, env: Mapping[str, str], also: Iterable[str] = ()) -> Self:
        """Hides the secrets in `env`, the values in `also` whatever they look like, and well-known shapes of keys."""
        mask = cls(by_shape=True).including(env)
        mask.learn(secret for value in also for secret in secrets_in("SECRET", value))
        return mask

    def including(self, env: Mapping[str, str]) -> Self:
        mask = replace(self)
        mask.learn(secret for name, value in env.items() for secret in secrets_in(name, value))
        return mask

    def with_its_mask(self) -> Self:
        """It also finds a mask that stands where a secret stood, since that is no working code."""
        return replace(self, forms=self.forms | {MASK})

    def learn(self, secrets: Iterable[str]) -> None:
        self.forms |= {form for secret in set(secrets) for form in _forms_of(secret) if form not in MASK}

    def __call__(self, value: _Value) -> _Value:
        return cast(_Value, self._mask(value)) if self.forms or self.by_shape else value

    def exactly(self, text: str) -> str:
        """With all else left as it is, colour codes too."""
        return _covered(text, self.spans(text))

    def settle(self, text: str) -> tuple[str, str]:
        """Split a stream's text so far into a masked part, and a raw end that may yet turn out to be a secret."""
        cut = self._unfinished(text)
        if self.by_shape:
            recent = max(0, len(text) - _LONGEST_KEY)
            key = _KEY_SO_FAR.search(text, recent)
            cut = min(cut, max(recent, text.rfind("\n", 0, key.start() if key else None) + 1))
        spans = self.spans(text)
        cut = next((start for start, end in spans if start < cut < end), cut)
        return _covered(text[:cut], [span for span in spans if span[1] <= cut]), text[cut:]

    def finish(self, rest: str) -> str:
        """Mask what `settle` still held when the stream ended: the writer may have been killed in mid-secret."""
        cut = self._unfinished(rest)
        return self(rest[:cut]) + MASK if len(rest) - cut >= SHORTEST else self(rest)

    def _unfinished(self, text: str) -> int:
        return min((_unfinished(form, text) for form in self.forms), default=len(text))

    def _mask(self, value: Any) -> Any:
        if isinstance(value, str):
            # Colour codes can split a secret, as grep's do, and whatever shows the text strips them.
            if "\x1b" in value and self.spans(stripped := plain(value)):
                value = stripped
            return self.exactly(value)
        if isinstance(value, dict):
            return {self._mask(key): self._mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask(item) for item in value]
        if isinstance(value, tuple):
            return tuple(self._mask(item) for item in value)
        return value

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the secrets are. Those that overlap are joined, as replacing one would leave part of the other."""
        found = list(keys_in(text)) if self.by_shape else []
        for form in self.forms:
            start = text.find(form)
            while start >= 0:
                found.append((start, start + len(form)))
                start = text.find(form, start + len(form))
        spans: list[tuple[int, int]] = []
        public = self.public({text[start:end] for start, end in found}) if found else ()
        for start, end in sorted(span for span in found if text[span[0] : span[1]] not in public):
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
