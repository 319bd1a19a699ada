"""The editor, used as a person uses it."""

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

FLOW = """\
# The morning's work.
nodes:
  greet:
    run: echo hello  # be kind
    timeout: 30s
  shout:
    run: echo $<greet.output>
"""
# Holds back the answers until `release()` is called.
SLOW_NETWORK = """
const [real, released] = [window.fetch, new Promise((resolve) => (window.release = resolve))];
window.fetch = async (...request) => {
  const response = await real(...request);
  window.isHeld = true;
  await released;
  return response;
};
"""
WARNS_ON_LEAVING = "return !window.dispatchEvent(new Event('beforeunload', {cancelable: true}))"


@pytest.fixture
def file(project, serve, browser):
    """The workflow's file, open in the editor."""
    path, server = project.write("w.yaml", FLOW), serve()
    browser.get(server.link)
    browser.get(f"{server.url}/workflows/w.yaml")
    browser.click("a[href='/edit/w.yaml']")
    settle(browser)
    return path


def settle(browser):
    browser.one("#editor[aria-busy='false']")


def retype(browser, key, text):
    field = browser.one(f"[name='{key}']")
    field.send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE)
    settle(browser)
    field.send_keys(text)
    settle(browser)


def choose(browser, node):
    browser.click(f"[data-node='{node}']")
    browser.one(f"[data-edited='{node}']")


def save(browser):
    browser.click("#save")
    browser.wait_for_text("Saved", "#state")


def yaml_in(browser):
    return browser.one("#yaml").get_property("value")


def test_a_node_is_edited_and_saved(browser, file):
    choose(browser, "greet")
    retype(browser, "args.run", "echo bye")
    retype(browser, "timeout", "")
    assert "echo hello -> echo bye" in browser.one("#changes").text
    assert browser.execute_script(WARNS_ON_LEAVING)
    save(browser)
    assert file.read_text() == FLOW.replace("hello", "bye").replace("    timeout: 30s\n", "")
    assert not browser.execute_script(WARNS_ON_LEAVING)
    retype(browser, "args.run", "echo again")
    save(browser)
    assert "echo again" in file.read_text() and "# be kind" in file.read_text()
    assert browser.errors() == []


def test_a_node_is_added_and_another_removed(browser, file):
    browser.click("#new")
    Select(browser.one("#new-tool")).select_by_value("sleep")
    browser.one("#new-id").send_keys("rest", Keys.ENTER)
    browser.one("[name='args.for']")
    Select(browser.one("[name='tool']")).select_by_value("value")
    retype(browser, "args.value", "$<greet.output>")
    browser.one("[data-node='rest'].chosen")
    choose(browser, "shout")
    browser.click("#remove")
    browser.wait_for_text("shout: removed", "#changes")
    save(browser)
    added = "  rest:\n    tool: value\n    args:\n      value: $<greet.output>\n"
    assert file.read_text() == FLOW.partition("  shout")[0] + added
    assert browser.errors() == []


def test_an_edit_made_meanwhile_is_kept_and_so_is_ours(browser, file):
    choose(browser, "greet")
    retype(browser, "args.run", "echo mine")
    file.write_text(FLOW + "# theirs\n")
    browser.click("#save")
    browser.wait_for_text("changed by someone else", "#outdated")
    assert "Not saved" in browser.one("#failure").text
    assert file.read_text() == FLOW + "# theirs\n" and "echo mine" in yaml_in(browser)


def test_an_error_stops_the_save_and_links_to_its_position(browser, file):
    choose(browser, "shout")
    retype(browser, "args.run", "echo $<gret.output>")
    browser.click("#save")
    browser.wait_for_text("Not saved", "#failure")
    settle(browser)
    browser.click("#problems [data-line='7']")
    browser.press("greet")
    browser.wait_for_text("None", "#problems")
    assert yaml_in(browser) == file.read_text() == FLOW


def test_a_field_that_can_not_be_read_keeps_its_text_until_it_is_undone(browser, file):
    choose(browser, "greet")
    retype(browser, "args.expect", "[0, 1")
    choose(browser, "shout")
    choose(browser, "greet")
    assert browser.one("[name='args.expect'][aria-invalid='true']").get_property("value") == "[0, 1"
    browser.click("[data-undo]")
    browser.wait_for_text("None", "#problems")
    assert not browser.execute_script(WARNS_ON_LEAVING)


def test_the_keyboard_alone_edits_and_saves(browser, file):
    browser.execute_script("arguments[0].focus()", browser.one("[data-node='greet']"))
    browser.press(Keys.ARROW_RIGHT, Keys.ENTER)
    browser.one("[data-edited='shout'] [name='tool']:focus")
    browser.press(Keys.TAB, Keys.TAB, Keys.END, " again")
    browser.switch_to.active_element.send_keys(Keys.CONTROL, "s")
    browser.wait_for_text("Saved", "#state")
    assert file.read_text() == FLOW.replace("output>", "output> again")


def test_a_slow_response_does_not_replace_newer_typing(browser, file):
    choose(browser, "greet")
    browser.execute_script(SLOW_NETWORK)
    browser.one("[name='args.run']").send_keys(" there")
    browser.wait(lambda: browser.execute_script("return window.isHeld"))
    browser.click("#yaml-tab")
    browser.one("#yaml").send_keys(Keys.CONTROL, Keys.END, Keys.NULL, "# newer\n")
    browser.execute_script("release()")
    settle(browser)
    assert yaml_in(browser) == FLOW.replace("hello", "hello there") + "# newer\n"
