"""Plug-ins, and the catalogue that `yamldag tools` prints."""

import subprocess
import sys
import zipfile

import pytest

PLUGIN = '''
import yamldag

@yamldag.tool(idempotent=True, tags=["text"])
def shout(text: str, times: int = 1) -> str:
    """Say it loudly."""
    print("noise")
    return text.upper() * times

async def _whisper(args, context):
    return args["text"].lower()

MORE = [yamldag.Tool("whisper", "Say it softly.", _whisper, {"text": yamldag.Param({"type": "string"}, True)})]
'''
CONFIG = """
    tools:
      charge:
        description: Charge a card.
        tags: [payment]
        params:
          amount: {type: number}
          currency: EUR
        tool: http
        args:
          method: POST
          url: $<env.PAY_URL>/charges/$<params.amount>
"""


def install(folder, entry_points):
    """The environment in which a freshly built and installed wheel is found."""
    files = {
        "loud.py": PLUGIN,
        "loud-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: loud\nVersion: 1.0\n",
        "loud-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "loud-1.0.dist-info/entry_points.txt": f"[yamldag.tools]\n{entry_points}\n",
        "loud-1.0.dist-info/RECORD": "",
    }
    path = folder / "loud-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*pip, "--target", folder / "site", path], check=True, capture_output=True)
    return {"PYTHONPATH": str(folder / "site")}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install(tmp_path_factory.mktemp("plugin"), "shout = loud:shout\nmore = loud:MORE")


def test_a_workflow_calls_installed_tools(project, installed):
    project.write(
        "w.yaml",
        """
        nodes:
          a: {tool: shout, args: {text: hi, times: 2}}
          b: {tool: whisper, args: {text: "$<a.output>"}}
        outputs:
          both: $<a.output> $<b.output>
        """,
    )
    assert project.cli("run", "w.yaml", env=installed).out == "HIHI hihi\n"
    assert "unknown tool 'shout'" in project.cli("run", "w.yaml").err


def test_the_catalogue_has_every_kind_of_tool(project, installed):
    project.write("yamldag.yaml", CONFIG)
    project.write("deep/keep", "")
    tools = {each["name"]: each for each in project.cli("tools", "--json", env=installed, cwd="deep").json}
    facts = {name: (tools[name]["source"], tools[name]["idempotent"]) for name in ("http", "shout", "charge")}
    assert facts == {"http": ("built-in", None), "shout": ("plug-in", True), "charge": ("project", False)}
    assert tools["shout"]["args"]["times"] == {"required": False, "schema": {"type": "integer", "default": 1}}
    assert "shout  (plug-in; idempotent; tags: text)\n  Say it loudly." in project.cli("tools", env=installed).out


def test_one_tool(project):
    project.write("yamldag.yaml", CONFIG)
    assert project.cli("tools", "charge").out.splitlines() == [
        "charge  (project; not idempotent; tags: payment)",
        "  Charge a card.",
        "    amount    number, required",
        '    currency  string, default "EUR"',
    ]
    result = project.cli("tools", "chrage")
    assert result.code == 2
    assert "did you mean 'charge'" in result.err


def test_a_broken_project_file_is_refused(project):
    project.write("yamldag.yaml", "tools: {x: {tool: htp}}")
    result = project.cli("tools")
    assert (result.code, result.out) == (2, "")
    assert "yamldag.yaml:1" in result.err


def test_a_broken_plugin_is_named(project):
    project.write("site/loud-1.0.dist-info/METADATA", "Name: loud\nVersion: 1.0\n")
    project.write("site/loud-1.0.dist-info/entry_points.txt", "[yamldag.tools]\ngone = json:gone\n")
    result = project.cli("tools", env={"PYTHONPATH": str(project.root / "site")})
    assert result.code == 2
    assert "fix or uninstall loud" in result.err
