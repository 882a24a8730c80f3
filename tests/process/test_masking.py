import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.process.masking import MASK, Masker
from supervisor.process.output import Output
from supervisor.process.secrets import env_files, secrets_of

SECRET = "Zq7Jw2Xv9Kp4Ym8R"
KEY = "-----BEGIN PRIVATE KEY-----\nQQQQWWWWZZZZ1111\nXXXXJJJJ2222QQQQ\nZQ==\n-----END PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        *((name, SECRET, SECRET) for name in ("OPENAI_API_KEY", "PGPASSWORD", "MYSQL_PWD", "apiKey", "GH_TOKEN_2")),
        ("AWS_SECRET_ACCESS_KEY", f"/{SECRET}/{SECRET}", f"/{SECRET}/{SECRET}"),
        ("PLAIN", f"sk-ant-{SECRET}", f"sk-ant-{SECRET}"),
        ("PLAIN", f"--login ghp_{SECRET}", f"ghp_{SECRET}"),
        ("PLAIN", KEY, "XXXXJJJJ2222QQQQ"),
        ("DATABASE_URL", f"postgresql://app:{SECRET}@db/app", SECRET),
        ("DATABASE_URL", "postgresql://app:p%40ss%2Fword9@db/app", "p@ss/word9"),
        ("DATABASE_URL", "postgresql://app:abc@db/app", "app:abc@"),
        ("REMOTE", f"https://{SECRET}@example.com/a.git", SECRET),
        ("ENDPOINT", f"https://example.com/?a=1&api_key={SECRET}&b=2", SECRET),
        ("SETTINGS", json.dumps({"region": "north", "client_secret": SECRET}), SECRET),
        ("Authorization", f"Bearer {SECRET}", SECRET),
        ("API_KEYS", f"{SECRET},{SECRET[::-1]}", SECRET[::-1]),
        ("API_KEY", f"{SECRET}\n", SECRET),
        ("SUPERVISOR_NOTIFY", "ntfy://a-private-topic", "ntfy://a-private-topic"),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_shape(name, value, hidden):
    assert Masker.for_environment({name: value})(f"<{hidden}>") == f"<{MASK}>"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEY", "dummy"),
        ("API_KEY", ""),
        ("USE_AUTH", "disabled"),
        ("MAX_TOKENS", "100000000"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-abc/agent.1"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/me/service-account"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "config/account.json"),
        ("OAUTH_TOKEN_URL", "https://example.com/token"),
        ("GIT_AUTHOR_NAME", "A Long Enough Name"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("KEYBOARD_LAYOUT", "us-international"),
        ("OLDPWD", "/work/task-sk-0123456789abcdefghij"),
        ("REMOTE", "ssh://git@example.com/a.git"),
        ("DATABASE_URL", "postgresql://postgres:postgres@localhost/app"),
        ("CACHE_KEY_PREFIX", "invoicing_cache"),
        ("JWT_ISSUER", "https://login.example.com"),
        ("API_KEY", "your-api-key-here"),
        ("API_KEY", "${OTHER_KEY}"),
    ],
)
def test_harmless_values_are_left(name, value):
    assert Masker.for_environment({name: value})(f"<{value}>") == f"<{value}>"


def test_escaped_forms_are_masked():
    secret = 'pa"ss/wö\\rd 1&2'
    mask = Masker.for_environment({}, also=[secret])
    assert json.loads(mask(json.dumps(secret))) == MASK
    assert json.loads(mask(json.dumps(secret, ensure_ascii=False).replace("/", "\\/"))) == MASK
    assert json.loads(json.loads(mask(json.dumps(json.dumps(secret))))) == MASK
    assert {mask(form) for form in (quote(secret), quote(secret, safe=""), quote_plus(secret))} == {MASK}


def test_every_string_of_a_json_value_is_masked():
    mask = Masker.for_environment({"TOKEN": SECRET})
    assert mask({SECRET: [1, None, {"a": f"x{SECRET}"}]}) == {MASK: [1, None, {"a": f"x{MASK}"}]}


def test_overlapping_secrets_leave_nothing_and_a_mask_is_not_masked():
    mask = Masker.for_environment({}, also=["11112222aaaa", "aaaa33334444", "secret:masked"])
    assert mask(mask("<11112222aaaa33334444>")) == f"<{MASK}>"


def streamed(data, cuts, limit=10_000):
    lines = []
    output = Output(Masker.for_environment({"TOKEN": SECRET, "KEY": KEY}), limit, lines.append, limit)
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        output.feed(data[start:end])
    return output.close(), lines


@given(st.lists(st.sampled_from([SECRET, KEY, "é", "Zq ", "\n", "--"])), st.lists(st.integers(0, 300), max_size=40))
def test_how_a_stream_is_split_makes_no_difference(pieces, cuts):
    expected = "".join(MASK if piece in (SECRET, KEY) else piece for piece in pieces) + ".\n"
    assert streamed(("".join(pieces) + ".\n").encode(), cuts) == (expected, expected.splitlines())


@pytest.mark.parametrize("limit", range(40, 120, 7))
def test_a_cut_leaves_no_part_of_a_secret(limit):
    text, lines = streamed(f"{SECRET} ".encode() * 50, [], limit)
    assert "characters cut" in text
    assert not set("ZqJwXvKpYR") & set(text + "".join(lines))


def test_a_secret_that_breaks_off_or_is_written_with_nuls_is_masked():
    assert streamed(SECRET[:-3].encode(), [])[0] == MASK
    assert streamed(SECRET.encode("utf-16-le"), [5])[0] == MASK


LINE = "Zq7Jw2Xv9Kp4Ym8R+/" * 3
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{LINE}\n{LINE[::-1]}\n{SECRET}==\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    "key",
    [
        *(prefix + SECRET for prefix in ("sk-ant-api03-", "github_pat_", "sk_live_", "ghs_", "xoxb-", "xai-", "AIza")),
        *(f"AKIA{SECRET.upper()}", f"hf_{SECRET * 2}"),
    ],
)
@pytest.mark.parametrize("around", ["{}", 'key = "{}"', '{{"text": "a\\n{}"}}', "https://host/{}?a"])
def test_a_key_that_no_variable_holds_is_known_by_its_shape(key, around):
    assert Masker.for_environment({})(around.format(key)) == around.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        f"task-{SECRET}",
        "sk-fading-circle-container",
        "AKIAIOSFODNN7" + "EXAMPLE",
        "ASIA_PACIFIC_REGION_1",
        f"sk-dummy-{SECRET}",
        "npm_package_dependencies_base64_js",
        'if text.startswith("-----BEGIN PRIVATE KEY-----"):\n    return load(text)',
    ],
)
def test_what_only_looks_like_a_key_is_left(text):
    assert Masker.for_environment({})(text) == text


@given(st.lists(st.integers(0, 400), max_size=40))
def test_a_shape_is_masked_however_the_stream_is_split(cuts):
    text, _ = streamed(f"a ghp_{SECRET[::-1]}\n{PEM.replace(SECRET, SECRET[::-1])}\nend".encode(), cuts)
    assert text.splitlines() == [f"a {MASK}", PEM.splitlines()[0], MASK, MASK, MASK, PEM.splitlines()[-1], "end"]


UUID = "7f3c9a52-1be4-4d08-a6f1-92c05e7db348"
LOGINS = [
    ("//registry.test/:_authToken={}", UUID),
    ('//registry.test/:_password="{}"', "aHVudGVyMjJodW50ZXI="),
    ("_auth = {}", "YW5uYTpodW50ZXIyMg=="),
    ('    npmAuthToken: "{}"', UUID),
    ("[pypi]\nusername = anna\npassword = {}", "tulip$Garden,7"),
    ("[client]\npassword={}", "correcthorsebattery"),
    ("machine host.test login anna password {}", "swordfish"),
    ("machine host.test\n  login anna\n  password {}", "hunter2hunter2"),
    ("https://anna:{}@host.test", "hunter2%40hunter2"),
    ("index-url = https://anna:{}@host.test/simple", UUID),
    ('{{"auths": {{"host.test": {{"auth": "{}"}}}}}}', "YW5uYTpodW50ZXIyMg=="),
    ('"identitytoken": "{}"', UUID),
    ('[registry]\ntoken = "{}"', f"cio{SECRET}"),
    ("host.test:\n    oauth_token: {}", "9f2c4e6a8b0d1f3e5a7c9b2d4f6e8a0c1b3d5f7e"),
    ("  user:\n    client-key-data: {}", LINE),
    ("aws_secret_access_key = {}", f"{SECRET}/{SECRET}"),
    ("<password>{}</password>", "hunter2hunter2"),
    ('<add key="ClearTextPassword" value="{}" />', "hunter2hunter2"),
    ("db.test:5432:*:anna:{}", "hunter2hunter2"),
]


@pytest.mark.parametrize(("form", "value"), LOGINS)
def test_a_line_of_a_login_file_is_known_by_its_shape(form, value):
    mask, text, masked = Masker.for_environment({}), f"\n{form.format(value)}\n", f"\n{form.format(MASK)}\n"
    for shown in (str.strip, json.dumps, lambda text: text.replace("\n", "\r\n+")):
        assert mask(shown(text)) == mask(shown(masked)) == shown(masked)
    assert streamed(text.encode(), range(len(text)))[0] == masked


@pytest.mark.parametrize("form", [form for form, _ in LOGINS])
@pytest.mark.parametrize("value", ["${NPM_TOKEN}", "$TOKEN_2024", "<your-token>", "YOUR_TOKEN_HERE", f"dummy{SECRET}"])
def test_a_placeholder_in_a_login_file_is_left(form, value):
    assert Masker.for_environment({})(form.format(value)) == form.format(value)


@pytest.mark.parametrize(
    "text",
    [
        "password = args.password",
        "password = read_sha256(file)",
        'password = "hunter2hunter2"',
        "    password = password1",
        "  password authentication",
        "self._auth = oauth2client",
        "client(aws_secret_access_key=settings.aws_key, region=region)",
        '{"auth": "ClientCredentials", "author": "Zq7Jw2Xv9Kp4Ym8R"}',
        "  token: AuthenticationToken",
        'assert parse("https://anna:hunter2hunter2@host.test")',
        "127.0.0.1:5432:5432",
    ],
)
def test_code_about_logins_is_left(text):
    assert Masker.for_environment({})(text) == text


def test_a_line_that_only_names_a_private_key_is_passed_on_at_once():
    lines, line = [], json.dumps({"text": "-----BEGIN PRIVATE KEY-----"})
    Output(Masker.for_environment({}), 100, lines.append, 100).feed(f"{line}\n".encode())
    assert lines == [line]


def secrets_in_file(tmp_path, data):
    (tmp_path / ".env").write_bytes(data)
    return set(secrets_of([tmp_path / ".env"]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "secret"),
    [
        *((form.format(SECRET), SECRET) for form in ("TOKEN={}", "export TOKEN='{}'", 'token = "{}"  # mine')),
        *((form.format(SECRET), SECRET) for form in ("# TOKEN={}", "TOKEN={}\nTOKEN=", 'TOKEN="{}', "  token: {}")),
        (f'SIGNING="{PEM}"', LINE),
        (f"SIGNING={json.dumps(PEM)}", LINE[::-1]),
        (f"DATABASE_URL=postgresql://app:{SECRET}@db/app", SECRET),
        (f"//registry.example.com/:_authToken={SECRET}", SECRET),
        (f"MAILER={SECRET * 2}", SECRET * 2),
        (SECRET * 2, SECRET * 2),
        ("DB_PASSWORD=hunter2", "DB_PASSWORD=hunter2"),
        *((f"{name}=tulipgarden", "tulipgarden") for name in ("DBPASS", "DBPWD", "ROOTPW", "MASTERKEY", "WIFI_PSK")),
        ("SQL=Server=db;User Id=sa;Pwd=tulip&garden;", "tulip&garden"),
        ("SQL=Server=db; Password={tulip;garden}", "tulip;garden"),
        ("SQL=Server=db;Pwd=tulip;", "Pwd=tulip"),
        ("MYSQL=app:tulipgarden@tcp(db:3306)/app", "tulipgarden"),
        ("OPTIONS=--verbose --password tulipgarden", "tulipgarden"),
        *((form.format(SECRET), SECRET) for form in ("RPC_URL=https://host/v2/{}", "FEED=https://host?sig={}&a=1")),
        *((form.format(SECRET), SECRET) for form in ("HEADERS=X-Team: {}", "BOT=12345:{}", 'MAP={{"eu": "{}"}}')),
        (f"PING_URL=https://host/{UUID}", UUID),
        ("ADMIN=anna:Xk9!mP2#vL8q", "Xk9!mP2#vL8q"),
        (f"HMAC=ab/{SECRET}/cd==", f"ab/{SECRET}/cd=="),
        ("WALLET_MNEMONIC=apple river stone", "apple river stone"),
        (f"DEPLOYER={'apple river ' * 6}", ("apple river " * 6).strip()),
    ],
)
def test_an_env_file_is_read_as_people_write_it(tmp_path, text, secret, ending, encoding):
    assert secret in secrets_in_file(tmp_path, f"{text}\nDEBUG=true\n".replace("\n", ending).encode(encoding))


def test_an_env_file_of_settings_has_no_secret(tmp_path):
    text = """
        # Get your key: https://example.com/keys
        DEBUG=true
        MODEL=claude-3-5-sonnet-20241022
        BYPASS_CACHE=always
        PROXY_BYPASS=internal.example.com
        API_URL=https://d1a2b3c4d5e6f7.cdn.example.com/api/v2/customer-invoices?format=json
        CACHE=/var/cache/Zq7Jw2Xv9Kp4Ym8R/app-1
        TENANT_ID=7f3c9a52-1be4-4d08-a6f1-92c05e7db348
        WEIGHTS=Meta-Llama-3.1-8B-Instruct-Q4_K_M.gguf
        TITLE=MyCompanyPortal2024 for all of our customers
        STAMP=%Y%m%dT%H%M%S
        CONTACT=mailto:operations@example.com
        SQL=Server=db;Database=invoices;Pwd=${DB_PASSWORD};
        DB_PASSWORD=secret
        DATABASE_URL=postgresql://app:${DB_PASSWORD}@localhost/app
        SECRET_KEY = os.environ["SECRET_KEY"]
        STRIPE_PUBLISHABLE_KEY=pk_live_Zq7Jw2Xv9Kp4Ym8RZq7Jw2Xv9Kp4Ym8R
    """
    assert secrets_in_file(tmp_path, text.encode()) == set()


def test_a_projects_env_files_are_found_in_its_folders_too(tmp_path):
    found = {".env", ".env.local", ".envrc", "prod.env", "apps/web/.env"}
    for name in {*found, ".env.example", "node_modules/a/.env", "environment.yml"}:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert set(env_files(tmp_path)) == {tmp_path / name for name in found}
