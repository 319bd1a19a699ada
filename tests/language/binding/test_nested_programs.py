"""A value in another program's text arrives exactly or is refused. The tests run the real programs."""

import os
import random
import re
import shutil
import subprocess
import sys

import pytest

from yamldag.core.errors import CallError
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_document
from yamldag.language.expressions import parse_text
from yamldag.language.shell.binding import compile_script

# Like the real ones, ssh hands its words to a shell as one line, and the others run theirs.
STAND_INS = {
    "ssh": 'while case $1 in -*) :;; *) false; esac; do shift 2; done; shift; [ $# != 0 ] || exec sh; exec sh -c "$*"',
    "sudo": 'shift 2; exec "$@"',
    "docker": 'shift 3; exec "$@"',
    "python3": f'exec "{sys.executable}" -IS "$@"',
    "psql": f'exec "{shutil.which("psql")}" -XAtq -d "$YAMLDAG_TEST_POSTGRES" "$@"',
}
SPECIAL = [*"'\"\\`$&*?[]{}()<>|;#!~=%/-.@^+, \t\n", "'''", "*/", "$$", "\nE\n", "\\n", "$(echo 1)", "'+'", "é", "a"]


def bound(script, value):
    """§ marks the reference under test."""
    found = []
    place = Place(parse_document("run: script", "flow.yaml", found), ("run",), found)
    bind = compile_script(parse_text(script.replace("§", "$<inputs.x>"), ()), place)
    assert [each for each in found if each.severity == "error"] == []
    return bind({"inputs": {"x": value}})


def is_refused(script, value):
    try:
        bound(script, value)
    except CallError as error:
        assert (error.kind, "| code" in error.message) == ("args", True)
        return True
    return False


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    for name, code in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/sh\n{code}\n")
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.fixture
def run(path, tmp_path):
    def run(script, value):
        for program in ("jq", "sqlite3", "node", "perl", "psql"):
            if program in script and not shutil.which(program):
                pytest.skip(f"{program} is not installed")
        if "psql" in script and not os.environ.get("YAMLDAG_TEST_POSTGRES"):
            pytest.skip("needs YAMLDAG_TEST_POSTGRES")
        data = bound(script, value).data
        env = {**os.environ, "PATH": path, **data["values"]}
        command = ["bash", "-euo", "pipefail", "-c", data["code"]]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
        assert (done.returncode, done.stderr) == (0, b""), value
        return done.stdout.decode().removesuffix("\n")

    return run


PRINT = "print('<§>')"
# Each prints the value in angle brackets.
QUOTED = [
    f'python3 -c "{PRINT}"',
    "python3 - <<'E'\n# it's\nprint(\"<§>\")\nE",
    "python3 <<'E'\nprint('''<§>''')\nE",
    "python3 <<'E'\nprint(f'{\"<\":#<1}§>')\nE",
    "sh -c 'printf %s \"<§>\"'",
    "bash -ec \"printf %s '<§>'\"",
    "eval \"printf %s '<§>'\"",
    "ssh -p 22 host <<'E'\ncat <<'F'\n<§>\nF\nE",
    'ssh host "awk \'BEGIN { print \\"<§>\\" }\'"',
    'awk -v n=4 \'BEGIN { n = n / 2; if ("a" !~ /"/) print "<§>" }\'',
    "echo x | sed 's/x/<§>/'",
    "echo x | sed -n -e '/[/]/d' -e 's|x|<§>|p'",
    'jq -nr --arg a b \'"\\("<")§>"\'',
    "sqlite3 -batch :memory: \"select '<§>' -- it's\"",
    "sqlite3 <<E\n.mode list\n/* ' */ select '<§>';\nE",
    "psql -c \"select '<§>'\"",
    "psql <<'E'\nselect substr($a$ <§>$a$, 2);\nE",
    "psql <<'E'\nselect E'<§>';\nE",
    "node -e 'console.log(`<§>`)'",
    "python3 -c \"a = '\\''; print('<§>')\"",
    "python3 -c $'# a\\nprint(\\'<§>\\')'",
    "sh <<-E\n\tcat >/dev/null <<F\n\tF\n\tprintf %s '<§>'\nE",
    "perl -e 'print \"<§>\"'",
    "echo x | perl -pe 's/x/<§>/'",
]


@pytest.mark.parametrize("script", QUOTED)
def test_a_value_arrives_exactly_or_is_refused(run, script):
    assert run(script, "New York 2.0") == "<New York 2.0>"
    generator = random.Random(script)
    mixed = ["".join(generator.choices(SPECIAL, k=4)) for _ in range(200)]
    everything = "".join(each for each in SPECIAL if not is_refused(script, f"a{each}a"))
    for value in [each for each in (f"a{everything}a", *mixed) if not is_refused(script, each)][:3]:
        assert run(script, value) == f"<{value}>"


@pytest.mark.parametrize(
    "script",
    [
        f'sudo -u me env A=1 timeout -s 9 5 nice python3 -uc "{PRINT}"',
        f'{sys.executable} -c "{PRINT}"',
        f'docker exec -i python python3 <<< "{PRINT}"',
        f'echo "{PRINT}" | python3',
        "printf \"print('<%s>')\\n\" § | python3 -",
        f"cat <<E | tee log | python3\n{PRINT}\nE",
        f'{{ echo "a = 1"; echo "{PRINT}"; }} | (cd .; python3)',
        "for v in §; do echo \"print('<$v>')\"; done | python3",
        f"cat > s.py <<E\n{PRINT}\nE\npython3 ./s.py",
        f't=$(mktemp -p .); echo "{PRINT}" > "$t"; python3 < "${{t}}"',
        f"cat > s <<E\n#!/usr/bin/env python3\n{PRINT}\nE\nchmod +x s; ./s",
        f'python3 <(echo "{PRINT}")',
        f'python3 -c "$(cat <<E\n{PRINT}\nE\n)"',
        f'read -rd "" code <<E || :\n{PRINT}\nE\npython3 -c "$code"',
        "v=§; python3 -c \"print('<$v>')\"",
        "python3 -c \"print('<$(basename §)>')\"",
        f'code="a = 1"; code+="; {PRINT}"; python3 -c "$code"',
        f'py() {{ python3 -c "$1"; }}; py "{PRINT}"',
        f'py() {{ shift; python3 -c "$1"; }}; py a "{PRINT}"',
        f'retry() {{ "$@"; }}; retry python3 <<< "{PRINT}"',
        f'make() {{ echo "{PRINT}"; }}; make | python3',
        f'"${{PY:-python3}}" -c "{PRINT}"',
        f'py="python3 -u"; $py -c "{PRINT}"',
        f'command=(python3 -c "{PRINT}"); "${{command[@]}}"',
        f"ssh host 'cd .; python3' <<E\n{PRINT}\nE",
        f'sh -c \'python3 -c "$1"\' _ "{PRINT}"',
        "v=§; echo \"$v\" | tr '\\n' '\\0' | xargs -0 -I{} python3 -c \"print('<{}>')\"",
        f'find . -maxdepth 0 -exec python3 -c "{PRINT}" \\;',
        'ssh host python3 -c "\\"print(\'<\\""$<inputs.x | quote>"\\">\')\\""',
    ],
)
def test_values_are_traced_into_every_nested_program(run, script):
    assert run(script, "New York") == "<New York>"
    assert is_refused(script, "'+str(6*7)+'")


@pytest.mark.parametrize(
    "script",
    [
        "python3 -c 'import sys; print(\"<%s>\" % sys.argv[1])' §",
        "python3 -c 'import sys; print(\"<%s>\" % sys.stdin.read()[:-1])' <<< §",
        'V=§ awk \'BEGIN { print "<" ENVIRON["V"] ">" }\'',
        "jq -nr --arg v § '\"<\\($v)>\"'",
        "psql -v v=§ <<< \"select '<' || :'v' || '>'\"",
        "echo x | OLD=x NEW=§ perl -pe 's/\\Q$ENV{OLD}\\E/<$ENV{NEW}>/'",
        'sh -c \'printf "<%s>" "$1"\' _ §',
        "ssh host printf \"'<%s>'\" $<inputs.x | quote>",
        'ssh a ssh b printf "\\"\'<%s>\'\\"" $<inputs.x | quote | quote>',
        'remote() { ssh host "$@"; }; remote printf "\'<%s>\'" $<inputs.x | quote>',
        "eval \"printf '<%s>' $(printf %q §)\"",
        "printf '<%s>' § | ssh host cat",
        "printf '<%s>' § | sed -n p",
        "python3 -c 'print(\"<%s>\" % $<inputs.x | to_json>)'",
    ],
)
def test_the_safe_ways_take_any_value(run, script):
    value = 'it\'s "$(a)" `b` \\n & /c; {d}'
    assert run(script, value) == f"<{value}>"


@pytest.mark.parametrize(
    ("script", "harmless", "harmful"),
    [
        ("ssh host rm §", ["a.log", "/tmp/é", 3], ["a b", "*", "a;b", "", "~", "$(a)"]),
        ("ssh host rm $<inputs.x | words>", [["a", "b"], []], [["a", "b c"]]),
        ("ssh § uptime", ["me@host"], ["-oProxyCommand=a"]),
        ("ssh -o 'ProxyCommand=nc § 22' host", ["jump"], ["a;b"]),
        ("ssh a ssh b rm $<inputs.x | quote>", ["a"], ["a b"]),
        ("sh -c \"rm '$<inputs.x | quote>'\"", ["a"], ["a;b"]),
        ('sh -c "rm \\"$<inputs.x | quote>\\""', ["a"], ["a b"]),
        ("bash -c §", [], ["date"]),
        ("bash -c $<inputs.x | code>", ["a; b"], []),
        ("bash -c 'echo $((§))'", [10], ["n", "010"]),
        ("sh -c 'a # §'", ["it's"], ["\nb"]),
        ("trap 'rm §' EXIT", ["a"], ["a b"]),
        ("su me -c 'rm §'", ["a"], ["a b"]),
        ("flock lock -c 'rm §'", ["a"], ["a b"]),
        ("source /dev/stdin <<< 'a=§'", ["b"], ["b c"]),
        ('while read -r f; do ssh host "rm $f"; done <<< §', ["a\nb"], ["a\nb c"]),
        ("echo -e \"rm '§'\" | sh", ["a b"], ["\\x27"]),
        ("python3 -c 'print(§)'", [1, -2, "1.50", [1], '"a"'], ["a", "1+1", "010"]),
        ("python3 -c 'print(f\"{§}\")'", [1], ["a"]),
        ("python3 -c 'print(\"\\§\")'", [], ["n"]),
        ("python3 -c 'import os; os.system(\"ls §\")'", ["a"], ["a;b"]),
        ('python3 -c \'import subprocess; subprocess.run(["ls", "§"])\'', ["a;b"], ['"']),
        ("python3 -m json.tool <<< §", ["'\""], []),
        ("python3 tool.py -c §", ["'\""], []),
        ("psql -c 'delete from t where id = §'", [7, "007"], ["id", "1 or true", ""]),
        ("psql -c 'select 1-§'", [7], [-7]),
        ("psql db -c 'select * from § join sales_§'", ["orders", "public.orders"], ["a;b", "a b"]),
        ("psql -c 'select 1 where a in (§)'", ["1, 2"], ["1) or (true"]),
        ("psql <<'E'\ndo $$ begin perform '§'; end $$;\nE", ["a b"], ["$$", "'"]),
        ("psql <<'E'\ncopy t from stdin;\n§\n\\.\nE", ["O'Brien\t1\nb\t2"], ["\\.\ndrop table t;"]),
        ("psql -c 'copy t from stdin' <<< §", ["';\\."], []),
        ("psql -c \"\\copy t from '§' csv\"", ["a b.csv"], ["'", "a\nb"]),
        ("sqlite3 db '.import § t'", ["a.csv"], ["|a", "a b"]),
        ("mysql -pa db -e \"select '§'\"", ["a b"], ["\\", "'"]),
        ("sed -i.bak 's/§/b/' f", ["a b", "a+", "a.c"], [".*", "a/", "", "[a]"]),
        ('v=§; sed "s/$v/b/" f', ["1.2.3", "db.example.com"], ["1.5", "a.", ".."]),
        ("sed 's/[§]/b/' f", ["ab"], ["a.c"]),
        ("sed -E 's/§/b/' f", ["a b"], ["a+", "(a)"]),
        ("sed -i '' 's#a#§#' f", ["/a/b.c"], ["#", "&", "\\1"]),
        ("sed -n '§p' f", [3], ["1e date;1"]),
        ("sed '/a/a §' f", ["a; b/c"], ["a\nd"]),
        ("sed -f edit.sed §", ["a b"], []),
        ("awk '$1 == § { print }'", [5], ["a", "1 || 1"]),
        ("awk '/§/'", ["a b"], ["a|b", "/"]),
        ("awk '{ system(\"rm §\") }'", ["a"], ["a;b"]),
        ("awk '{ print | \"mail §\" }'", ["a@b"], ["a;b"]),
        ("jq '.§' f", ["name"], ["a, env"]),
        ("jq '. + §' f", [{"a": 1}, True], ["env"]),
        ("ssh host echo §", ["a b", ""], ["a  b", "a;b"]),
        ("sed 's/NAME/§/' query.sql | psql", ["a"], ["a b", "'"]),
        ("parallel -j2 'mv {} §' ::: a", ["a"], ["a;b"]),
        ("echo § > $<inputs.x | lower>; bash §", ["a b"], []),
        ("echo rm § > §.sh; bash §.sh", ["a"], ["a b"]),
        ('log() { echo "$@"; }; log ssh to §', ["a;b"], []),
        ("docker run --name jq -e A=§ image", ["a b"], []),
        ("grep sed -e §", ["a b"], []),
        ("sudo grep sed § f", ["a b"], []),
        ("perl -e 'print q{§}'", ["a"], ["}"]),
        ("Rscript -e 'print(\"§\")'", ["a b"], ['"']),
    ],
)
def test_values_allowed_in_each_position(script, harmless, harmful):
    assert [value for value in (*harmless, *harmful) if is_refused(script, value)] == harmful


@pytest.mark.parametrize("program", ["python3 -c", "node -e", "perl -e", "awk", "jq", "sed", "psql -c", "sh -c"])
def test_any_program_text_is_read_without_a_crash(program):
    generator = random.Random(program)
    for _ in range(150):
        text = "".join(generator.choices([*SPECIAL, "§", "§", "s", "y", "f", "${", "\\("], k=generator.randrange(12)))
        text = re.sub(r"\$(?=[<§])", "$ ", text)
        script = f"{program} \"$(cat <<'END'\n{text} §\nEND\n)\""
        assert is_refused(script, "'\"\n/\\`$$*/ ;") or "#" in text or "<<" in text


@pytest.mark.parametrize("command", ["sed 's/§/<§>/g'", 'sed -E "s/§/<§>/g"', "perl -pe 's/§/<§>/g'"])
def test_a_dot_in_a_regular_expression_matches_only_a_dot(run, command):
    assert run(f"echo 1.5 125 § | {command}", "1.5") == "<1.5> 125 <1.5>"


def test_a_list_inside_longer_text_is_its_json(run):
    assert run("""env printf %s '{"ids":'§'}'""", [1, 2]) == '{"ids":[1, 2]}'
    with pytest.raises(CallError, match="words"):
        bound("rm dir/§", ["a"])
