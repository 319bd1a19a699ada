def test_a_new_project_is_valid_and_its_report_runs(project):
    assert project.cli("init", "new").code == 0
    checked = project.cli("validate", "--strict", cwd="new")
    assert checked.code == 0, checked.text
    result = project.cli("run", "daily_report.yaml", cwd="new")
    assert result.code == 0 and result.out, result.err


def test_init_overwrites_nothing(project):
    project.write("templates/daily_report.yaml", "mine")
    assert project.cli("init").code == 0
    assert project.lines("templates/daily_report.yaml") == ["mine"]


def test_a_file_in_the_folders_place_is_refused(project):
    project.write("taken", "")
    assert project.cli("init", "taken").code == 2
