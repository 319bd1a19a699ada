"""The wheel, built and installed offline, works without a checkout."""

import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from support.project import PATIENCE

ROOT = Path(__file__).parent.parent


def output_of(*words, cwd):
    result = subprocess.run(words, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def programs(wheel, tmp_path):
    """The bin folder of a new environment that holds the wheel and borrows this one's dependencies."""
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", home / "bin/python")
    output_of(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel, cwd=tmp_path)
    # The .pth files of a folder that is added this way are not read, so the editable install stays out.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return home / "bin"


@pytest.mark.parametrize("folder", ["schemas", "templates", "rules"])
def test_the_wheel_holds_every_shipped_file(wheel, folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    with zipfile.ZipFile(wheel) as archive:
        assert {f"yamldag/shipped/{path.relative_to(ROOT)}" for path in files} <= set(archive.namelist())


def test_the_wheel_holds_the_descriptions_that_sarif_needs(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert "yamldag/shipped/docs/diagnostics.md" in archive.namelist()


def test_the_wheel_makes_a_project_and_runs_its_report(programs, tmp_path):
    source = output_of(programs / "python", "-c", "import yamldag; print(yamldag.__file__)", cwd=tmp_path)
    assert Path(source.strip()).is_relative_to(programs.parent)

    output_of(programs / "yamldag", "init", "new", cwd=tmp_path)
    output_of(programs / "yamldag", "validate", "--strict", cwd=tmp_path / "new")
    report = output_of(programs / "yamldag", "run", "daily_report.yaml", cwd=tmp_path / "new")

    assert report.startswith("# Daily report for ")
    assert [path.read_text() for path in (tmp_path / "new/out").iterdir()] == [report]
