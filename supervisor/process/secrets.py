"""What counts as a secret: in a variable, in an env file, and by its shape in any text."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from io import StringIO
from pathlib import Path
from urllib.parse import unquote

SHORTEST = 8
"""Anything shorter turns up in ordinary text, where a mask would spoil the agent's work."""

_SECRET_NAME = re.compile(
    r"""(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|(API|ACCESS|ACCOUNT|PRIVATE|SECRET)KEY)S?\d*(_|$)
      | (^|_)(KEYS?|PASS|PW|PAT|CREDS|AUTH|AUTHORIZATION|BEARER|JWT|COOKIES?|DSN|SALT|WEBHOOK)\d*(_|$)
      | ._PWD$ | ^SUPERVISOR_NOTIFY""",
    re.VERBOSE,
)
_SETTING_NAME = re.compile(
    r"""_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|EMAIL|TYPE|MODE|METHOD|PROVIDER|BACKEND|HELPER|STORE|HOST|DOMAIN
        |PREFIX|ISSUER|AUDIENCE|ALGORITHM|STRATEGY|REALM|SCOPES?|REGION|TTL|EXPIRES_IN|ENABLED|CLIENT_ID|SHA)$
      | (TOKEN|AUTH|REDIRECT|CALLBACK)_(URL|URI|ENDPOINT)$ | ^GIT_CONFIG_KEY_ | PUBLIC_KEY | PUBLISHABLE""",
    re.VERBOSE,
)
_HARMLESS = re.compile(
    r"""[-+]?[\d.,_]{1,15} | -----(BEGIN|END)[A-Z ]*----- | [\w./-]+\.(json|pem|key|p12|txt|ya?ml)
      | \$\{\w+\} | (?-i:\$[A-Z_]+) | \$\(.*\) | [\w.]+[(\[]["'].*[)\]]  # only says where it is to be had
      | <.*> | (your|change|replace)[-_ ][a-z_ -]+ | https?://localhost[\d:]*/?""",
    re.VERBOSE | re.IGNORECASE,
)
_STOCK_WORD = re.compile(
    r"""disabled | required | optional | undefined | pass(word)? | postgres | changeme | localhost | development
      | production | placeholder | not[-_ ]?(needed|required|set|used) | lm-studio | anything
      | true | false | none | null | test | dummy | secret | admin | root | guest | example""",
    re.VERBOSE | re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"://(?P<user>[^\s/:@]*)(?::(?P<password>[^\s/]+))?@")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(?:=|":\s*")((?<=")[^"]+|[^\s"'&;,]+)""")
_JWT = re.compile(r"(?<![\w/.-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*")
"""Tests make these all the time, so one is a secret only as a variable's value."""

_SHAPES = {
    ("sk-", "sk_live_", "sk_test_", "rk_live_", "whsec_", "gsk_", "xai-", "AIza", "GOCSPX-"): r"[\w-]{16,400}",
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "pypi-Ag"): r"[\w-]{16,400}",
    ("xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "xapp-"): r"[\w-]{16,400}",
    ("hf_", "npm_", "dop_v1_", "shpat_"): r"[A-Za-z0-9]{30,400}",
    ("AKIA", "ASIA"): r"[A-Z0-9]{16}\b",
    ("SG.",): r"[\w-]{22}\.[\w-]{43}",
    ("hooks.slack.com/", "discord.com/api/webhooks/", "discordapp.com/api/webhooks/"): r"[\w/-]{20,400}",
}
_SHORTEST_KEY = len("sk-") + 16
# Each looks behind only once it has its prefix, which is many times as fast. In JSON, a line's start follows an `n`.
_KEYS = {
    prefix: rf"(?a){re.escape(prefix)}(?:(?<![\w-].{{{len(prefix)}}})|(?<=\\[nrt].{{{len(prefix)}}})){rest}"
    for prefixes, rest in _SHAPES.items()
    for prefix in prefixes
}
_PRIVATE_KEY = re.compile(r"PRIVATE KEY[A-Z ]*-----((?:[^-]{0,40}?[A-Za-z0-9+/=]{40,}+)++(?:[^-]{0,80}-----END)?)")
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/=]{16,}")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Z])|.*[A-Za-z0-9]{20}")
_MADE_UP = re.compile(r"(?i)example|dummy|fake|placeholder|redacted|xxxxxx")
_TOKEN = re.compile(r"[\w+=-]*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24}[\w+/=-]*")

_TEMPLATE = re.compile(r"\b(example|sample|template|dist)\b")
_CREDENTIAL_FILE = re.compile(
    r"""(?<![a-z])(secret|credential|password|token|key|auth|account|config|setting)s?(?![a-z])
        ([^.]* | .*\.(json|ya?ml|toml|ini|cfg|conf|properties|txt))$ | \.(pem|key|npmrc|pypirc)$""",
    re.VERBOSE | re.IGNORECASE,
)
_COMMENTED_OUT = re.compile(r"(?m)^[ \t]*#+(?= *(export +)?\w+ *=)")
_PAIR = re.compile(r"""(?:export +)?["']?([\w-]+)["']?\s*[=:]\s*["']?(.*?)["']?,?""")
_NOT_THE_PROJECTS = {".git", ".venv", "venv", "node_modules", "vendor", "target", "__pycache__"}
_DEEPEST = 3
_LARGEST_FILE = 200_000


def keys_in(text: str) -> Iterator[tuple[int, int]]:
    """Where the well-known shapes of keys are. A private key is given line by line."""
    if len(text) < _SHORTEST_KEY:  # as are most of the texts in a log
        return
    keys = (key for prefix in filter(text.__contains__, _KEYS) for key in re.finditer(_KEYS[prefix], text))
    yield from (key.span() for key in keys if _RANDOM.match(key[0]) and not _MADE_UP.search(key[0]))
    for found in _PRIVATE_KEY.finditer(text):
        yield from (line.span() for line in _KEY_LINE.finditer(text, *found.span(1)))


def secrets_in(name: str, value: str) -> Iterator[str]:
    candidates = [*(value[start:end] for start, end in keys_in(value)), *_JWT.findall(value)]
    candidates += [item for key, item in _ASSIGNMENT.findall(value) if _is_secret_name(key)]
    if _is_secret_name(name) or "PRIVATE KEY-----" in value:
        candidates.append(value)
    for login in _URL_LOGIN.finditer(value):
        user, password = login["user"], login["password"]
        if password and _is_weak(password):
            yield f"{user}:{password}@"
        elif password:
            candidates += [password, unquote(password)]
        elif len(user) >= 2 * SHORTEST:
            candidates.append(user)  # a token in place of a login
    for candidate in candidates:
        yield from (piece for piece in _pieces(candidate.strip()) if not _is_harmless(piece))


def is_env_file(name: str) -> bool:
    return (name.startswith((".env", ".dev.vars")) or name.endswith(".env")) and not is_template(name)


def is_template(name: str) -> bool:
    return bool(_TEMPLATE.search(name))


def env_files(folder: Path, depth: int = _DEEPEST, *, is_private: bool = False) -> Iterator[Path]:
    """In a folder that `is_private` as a whole, also the files that are named like credentials or settings."""
    with suppress(OSError):
        files, folders = _listing(folder, is_private, folder.stat().st_ctime_ns)
        yield from files
        for inner in folders if depth else ():
            yield from env_files(inner, depth - 1, is_private=is_private)


@lru_cache(maxsize=20_000)
def _listing(folder: Path, is_private: bool, changed_at: int) -> tuple[list[Path], list[Path]]:
    """Those files, and its folders. Each task of a plan asks again."""

    def is_wanted(name: str) -> bool:
        return is_env_file(name) or bool(is_private and _CREDENTIAL_FILE.search(f"{folder.name}/{name}"))

    if is_private and folder.name in _NOT_THE_PROJECTS:
        return [], []
    entries = [entry for entry in os.scandir(folder) if entry.name not in _NOT_THE_PROJECTS]
    files = [Path(entry) for entry in entries if is_wanted(entry.name) and not is_template(entry.name)]
    return files, [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]


def secrets_of(files: Iterable[Path]) -> Iterator[str]:
    """Any files of names and values. A secret that is commented out, or set again further down, may still be good."""
    for name, value, line in (setting for file in set(files) for setting in _settings(file)):
        is_token = _TOKEN.fullmatch(value) and not _SETTING_NAME.search(name.upper())
        yield from secrets_in("SECRET" if is_token else name, value)
        if re.search("PASS|PWD|SECRET$", name.upper()) and _is_secret_name(name) and _is_weak(value):
            yield line


def logins_in(file: Path) -> Iterator[str]:
    """In the addresses of git's remotes. A long name with no password may be only an organisation's."""
    for login in _URL_LOGIN.finditer(_text_of(file)):
        if login["password"] or _TOKEN.fullmatch(login["user"]):
            yield from secrets_in("", login[0])


def _text_of(file: Path) -> str:
    data = b""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size < _LARGEST_FILE:
            data = file.read_bytes()
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")


def _settings(file: Path) -> Iterator[tuple[str, str, str]]:
    from dotenv.parser import parse_stream

    for binding in parse_stream(StringIO(_COMMENTED_OUT.sub("", _text_of(file).replace("\r\n", "\n")))):
        line = binding.original.string.strip()
        if binding.value is not None:
            yield binding.key or "", binding.value, line
        elif found := _PAIR.fullmatch(line):  # YAML, JSON, or a quote that is never closed
            yield found[1], found[2], line
        else:
            yield "", line, line


def _pieces(secret: str) -> list[str]:
    """The secret, and the parts that get printed alone: a key's lines, a list's items, the token after `Bearer`."""
    lines = [line.strip() for line in re.split(r"\n|\\n", secret)]
    words = [word for word in re.split(r"[\s,]+", secret) if len(word) >= 2 * SHORTEST]
    return [secret, *lines, *words]


def _is_secret_name(name: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.:]", "_", name).upper()
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)


def _is_weak(password: str) -> bool:
    """Too like ordinary text to be hidden anywhere but beside its name."""
    is_plain = 3 <= len(password) < SHORTEST or (len(password) > 3 and password.isdigit())
    return is_plain and not _STOCK_WORD.fullmatch(password)


def _is_harmless(value: str) -> bool:
    if re.match(r"(~|\.\.?)?/", value):
        # One base64 key in 64 starts with a slash too.
        return not re.fullmatch(r"[A-Za-z0-9+/=]{24,}", value) or os.access(value, os.F_OK)
    return len(value) < SHORTEST or bool(_HARMLESS.fullmatch(value) or _STOCK_WORD.fullmatch(value))
