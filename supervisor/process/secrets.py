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
    r"""(TOKEN|SECRET|PASSWORD|PASSWD|PASS_?(PHRASE|CODE)|CREDENTIAL|MNEMONIC|(SEED|RECOVERY)_?(PHRASE|WORD|CODE)
        |(API|APP|ACCESS|ACCOUNT|AUTH|ENCRYPTION|LICEN[CS]E|MASTER|PRIV|PRIVATE|SECRET|SIGNING)KEY)S?\d*(_|$)
      | (^|_)(KEYS?|PASS|PW|PAT|PSK|CREDS|AUTH|AUTHORIZATION|BEARER|JWT|COOKIES?|DSN|SALT|PEPPER|WEBHOOK)\d*(_|$)
      | ((?<!BY)(?<!COM)PASS|(?<=.)(?<!OLD)PWD|PW)\d*$ | ^SUPERVISOR_NOTIFY""",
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
_URL_LOGIN = re.compile(r"(?:://|^(?=\S+@(?:tcp|unix)\())(?P<user>[^\s/:@]*)(?::(?P<password>[^\s/]+))?@")
_PASSWORD_FIELD = re.compile(
    r"""(?i)(?:^|; ?)(?P<field>(?:pwd|password) ?= ?(?P<password>\{.*?\}|'.*?'|".*?"|[^;]+))"""
)
"""Of a connection string."""
_ASSIGNMENT = re.compile(r"""(?<![\w-])(--[\w-]+(?= [^-])|[\w-]+(?=[="]))(?:[= ]|":\s*")((?<=")[^"]+|[^\s"'&;,]+)""")
_JWT = re.compile(r"(?<![\w/.-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*")
"""Tests make these all the time, so one is a secret only as a variable's value."""

# Each prefix costs a pass over the text, so shapes that begin alike share one.
_SHAPES = {
    ("sk-", "rk_live_", "whsec_", "gsk_", "GOCSPX-", "github_pat_", "glpat-", "pypi-Ag"): r"[\w-]{16,400}",
    ("sk_",): r"(?:live|test)_[\w-]{16,400}",
    ("gh",): r"[oprsu]_[\w-]{16,400}",
    ("x",): r"(?:ox[abprs]|app|ai)-[\w-]{16,400}",
    ("hf_", "npm_", "dop_v1_", "shpat_", "rubygems_"): r"[A-Za-z0-9]{30,400}",
    ("A",): r"(?:[KS]IA[A-Z0-9]{16}\b|Iza[\w-]{16,400})",
    ("SG.",): r"[\w-]{22}\.[\w-]{43}",
    ("hooks.slack.com/",): r"[\w/-]{20,400}",
    ("discord",): r"(?:app)?\.com/api/webhooks/[\w/-]{20,400}",
}
_SHORTEST_KEY = len("password ") + SHORTEST
# Each looks behind only once it has its prefix, which is many times as fast. In JSON, a line's start follows an `n`.
_KEYS = {
    prefix: rf"(?a){re.escape(prefix)}(?:(?<![\w-].{{{len(prefix)}}})|(?<=\\[nrt].{{{len(prefix)}}})){rest}"
    for prefixes, rest in _SHAPES.items()
    for prefix in prefixes
}
_IS = r"""\\?"?[ ]*[=:][ ]*\\?["']?"""
_VALUE = r"""(?P<value>(?![$%@*])[^\s"'`\\<>()\[\]{}]{8,}+)(?![(\[{])"""
_LINE_END = r"[ ]*(?:[\r\n]|\\[rn]|\Z)"
_FIRST = r"(?:(?<![^\n+]{0})|(?<=\\n{0}))".format
"""The word that has just been read begins its line, in a diff or in JSON too."""
# What follows each word in a tool's login file. Code has these words too, so a common one must stand as it does there.
_LOGIN_LINES = {
    "_auth": rf"(?:(?<![\w.]_auth)|(?<=\\n_auth)) (?:Token)? {_IS} {_VALUE}",  # npm
    "npmAuth": rf"(?:Token|Ident) {_IS} {_VALUE}",  # Yarn
    '"auth': rf'{_IS} (?<=") (?P<random>[\w+/=]{{12,}})',  # Docker
    "aws_se": rf"(?:cret_access_key|ssion_token) {_IS} {_VALUE}",
    "client-key-data": rf":[ ] {_VALUE}",  # Kubernetes
    ":5432:": rf"[\w*-]+ : [\w*-]+ : {_VALUE}",  # .pgpass
    "machine ": rf"\S+ (?:[\s+]|\\[nt])+ login[ ]+[^\s\\]+ (?:[\s+]|\\[nt])+ password[ ]+ {_VALUE}",  # .netrc
    "assword": rf"""
        (?: (?<=:_password){_IS} | (?<=<password)> | (?<=ClearTextPassword)\\?"[ ]value{_IS}  # npm, Maven, NuGet
          | {_FIRST("password")} [ ]*[=:][ ]* (?=\S+?(?<![,;]){_LINE_END})  # .pypirc, .my.cnf
          | (?:{_FIRST("password")}|(?<=[ ][ ]password)|(?<=\tpassword)) [ ]+ (?=[^\s\d]*\d\S*?{_LINE_END})  # .netrc
        ) {_VALUE}""",
    "token": rf"""
        (?: {_FIRST("token")} [ ]=[ ]\\?"(?!eyJ) | (?<=identitytoken){_IS}  # Cargo, Docker
          | (?:(?<=[ ][ ]token)|(?<=oauth_token)) :[ ]  # Kubernetes, gh, glab
        ) (?:Bearer[ ])? (?P<random>[\w+/=.-]{{16,}}+) (?![(\[,;])""",
    "http": rf"""(?:{_FIRST("http")}|(?<=-url[ ]=[ ]http))  # .git-credentials, pip.conf
        s?:// [^\s/:@]+ : (?P<value>(?![$%])[^\s/@<>\[{{]{{8,}}) @""",
}
_PATTERNS = _KEYS | {word: f"(?ax){re.escape(word)}{rest}" for word, rest in _LOGIN_LINES.items()}
_ONLY_A_NAME = re.compile(r"(?i)(?=.*([_.-]|pass|token|secret))[a-z_.-]+\d?[,;]?")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY[A-Z ]*-----((?:[^-]{0,40}?[A-Za-z0-9+/=]{40,}+)++(?:[^-]{0,80}-----END)?)")
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/=]{16,}")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Z])|.*[A-Za-z0-9]{20}")
_MADE_UP = re.compile(r"(?i)example|dummy|fake|placeholder|redacted|xxxxxx")
_TOKEN = re.compile(r"[\w+=-]*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24}[\w+/=-]*")
_PART = re.compile(r"[\w+!#$^*~-]{12,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_PHRASE = re.compile(r"[a-z]{3,8}( [a-z]{3,8}){11}(( [a-z]{3,8}){3}){0,4}")
"""From which a wallet is recovered."""
_IDENTIFIER = re.compile(r"(^|_)(U?U?ID|VERSION|COMMIT|REV|REVISION|TAG|IMAGE|MODEL|BUCKET|ARN)$")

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
_compiled = lru_cache(re.compile)


def keys_in(text: str) -> Iterator[tuple[int, int]]:
    """Where the well-known shapes of keys and logins are. A private key is given line by line."""
    if len(text) < _SHORTEST_KEY:  # as are most of the texts in a log
        return
    for word in filter(text.__contains__, _PATTERNS):
        for found in _compiled(_PATTERNS[word]).finditer(text):
            kind = found.lastgroup or 0
            if _is_real(found[kind], kind) and not _MADE_UP.search(found[kind]):
                yield found.span(kind)
    for found in _PRIVATE_KEY.finditer(text):
        yield from (line.span() for line in _KEY_LINE.finditer(text, *found.span(1)))


def _is_real(text: str, kind: str | int) -> bool:
    """`kind` names the group that has matched, and is 0 for a whole key."""
    if kind == "value":
        return not (_ONLY_A_NAME.fullmatch(text) or _is_harmless(text))
    return _is_random(text) if kind else bool(_RANDOM.match(text))


def secrets_in(name: str, value: str) -> Iterator[str]:
    candidates = [*(value[start:end] for start, end in keys_in(value)), *_JWT.findall(value)]
    candidates += [item for key, item in _ASSIGNMENT.findall(value) if _is_secret_name(key)]
    if _is_secret_name(name) or "PRIVATE KEY-----" in value:
        candidates.append(value)
    for found in _PASSWORD_FIELD.finditer(value):
        password = re.sub(r"""^[{'"](.*)[}'"]$""", r"\1", found["password"])
        candidates.append(found["field"] if _is_weak(password) else password)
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
        yield from secrets_in(name, value)
        yield from (secret for part in _unguessable(name.upper(), value) for secret in secrets_in("SECRET", part))
        if re.search("PASS|PWD|SECRET$", name.upper()) and _is_secret_name(name) and _is_weak(value):
            yield line


def logins_in(file: Path) -> Iterator[str]:
    """In the addresses of git's remotes. A long name with no password may be only an organisation's."""
    for login in _URL_LOGIN.finditer(_text_of(file)):
        if login["password"] or _TOKEN.fullmatch(login["user"]):
            yield from secrets_in("", login[0])


def _unguessable(name: str, value: str) -> list[str]:
    """What nobody would choose as a setting: a private file's value, or parts of it, whatever it is called."""
    if _SETTING_NAME.search(name):
        return []
    whole = [value] if _TOKEN.fullmatch(value) or _PHRASE.fullmatch(value) else []
    if not name or _IDENTIFIER.search(name) or _is_harmless(value):
        return whole
    parts = [part for part in _PART.findall(re.sub(r"://[^/?;\s]*", " ", value)) if _is_random(part)]
    return [*whole, *parts, *([value] if parts and re.fullmatch(r"[\w+/=-]+", value) else [])]


def _is_random(text: str) -> bool:
    """Words and numbers go on for a while. Random text keeps changing between digits, capitals and small letters."""
    runs = (run for run in re.findall(r"[A-Za-z\d+!#$^*~]{12,}", text) if len(run) >= 20 or re.search(r"\d", run))
    is_jumbled = any(len(_SYLLABLE.findall(run)) * 3 >= len(run) for run in runs)
    return is_jumbled or bool(_UUID.search(text) or _TOKEN.fullmatch(text))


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
