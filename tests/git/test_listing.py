import random

import pytest

from supervisor.git.listing import Lister
from supervisor.git.protection import Globs

PATHS = [
    "Makefile",
    "a.lock",
    "sub/Makefile",
    "sub/b.lock",
    "sub/tests/c.py",
    "tests/a.py",
    "tests/deep/b.js",
    "tests2",
]


@pytest.mark.parametrize(
    ("globs", "covered"),
    [
        (["tests"], ["sub/tests/c.py", "tests/a.py", "tests/deep/b.js"]),
        (["tests/"], ["sub/tests/c.py", "tests/a.py", "tests/deep/b.js"]),
        (["**/tests/**"], ["sub/tests/c.py", "tests/a.py", "tests/deep/b.js"]),
        *(
            ([glob], ["tests/a.py", "tests/deep/b.js"])
            for glob in ("tests/**", "tests/*", "tests/**/*", "./tests", "/tests/", "/work/tests", "tests/**/*.{py,js}")
        ),
        (["tests/*.py"], ["tests/a.py"]),
        (["tests/**", "!tests/deep"], ["tests/a.py"]),
        (["*.lock"], ["a.lock", "sub/b.lock"]),
        (["Makefile"], ["Makefile", "sub/Makefile"]),
        (["./Makefile"], ["Makefile"]),
        (["."], PATHS),
        (["**"], PATHS),
        (["", "[", "test", "../tests", "!tests"], []),
    ],
)
def test_globs_do_what_people_expect(globs, covered):
    assert sorted(Globs(globs, "/work").among({*PATHS, "../Makefile"})) == covered


def test_a_path_with_brackets_covers_itself():
    assert Globs(["app/[id]/**"], "/work").among({"app/[id]/page.tsx", "app/x/page.tsx"}) == {"app/[id]/page.tsx"}


def test_ignore_files_mean_what_they_mean_to_git(folder):
    names = ["a", "b", "ab", "a.b", "a b", "a ", "#a", "!a", "[a]", "*", "-", "]", "A1"]
    pieces = ["a", "b", "*", "*", "?", ".b", " ", r"\ ", "#", r"\#", r"\!", r"\*", "[ab]", "[!a]", "[a-c]", "[]-]", "["]
    pieces += ["[[:upper:]][[:digit:]]", r"\[a\]", "[z-a]", "\\"]
    chance = random.Random(1)

    def pattern():
        segments = ["".join(chance.choices(pieces, k=chance.choice([1, 1, 2]))) for _ in range(3)]
        body = "/".join(chance.choice([segment] * 4 + ["**"]) for segment in segments[: chance.choice([1, 1, 2, 3])])
        return chance.choice(["", "", "", "!", "/"]) + body + chance.choice(["", "", "", "/", "\r"])

    for case in range(80):
        files = ("/".join(chance.choices(names[:3], k=chance.randrange(3))) for _ in range(14))
        folder.write({f"{case}/{path}/{chance.choice(names[3:])}": "" for path in files})
        for place in ("", "a/"):
            folder.write({f"{case}/{place}.gitignore": "\n".join(pattern() for _ in range(4))})
    listed = folder.sh("git init -q; git ls-files -z --others --exclude-standard").split("\0")[:-1]
    assert 200 < len(listed) < len(folder.contents()) - 200
    assert sorted(Lister(folder.path, []).now()[0]) == sorted(listed)
