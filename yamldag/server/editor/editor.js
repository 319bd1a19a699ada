// The page's work is a text and the form's edits on top of it. The server makes the edits, always from that text, so
// a field that is emptied and filled again keeps its place and its comment.
(() => {
  "use strict";

  const PAUSE_MS = 250;
  const $ = (id) => document.getElementById(id);
  const [yaml, form] = [$("yaml"), $("form")];
  const saved = { text: yaml.value, version: $("editor").dataset.version };
  const work = { text: yaml.value, edits: [], chosen: "" };
  // The edits that the YAML tab already shows, and those that the server could not make.
  let [made, refused] = [[], []];
  // An answer is shown only if nothing has happened since its question.
  let [steps, answeredSteps] = [0, 0];
  let [isFormOld, fieldToFocus] = [true, null];
  let [pause, lastRequest] = [null, Promise.resolve()];
  let hasSaved = false;
  const shownParts = new Map();

  const isUnsaved = () => yaml.value !== saved.text || work.edits.some((edit) => !made.includes(edit));

  // Asking the server

  async function ask(method) {
    const body = JSON.stringify({ ...work, version: saved.version });
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(location.pathname, { method, headers, body }).catch(() => null);
    const answer = await response?.json().catch(() => null);
    if (response?.ok && answer) return answer;
    throw new Error(answer?.error ?? "the server does not answer");
  }

  // One at a time, so that no review is made against the version from before a save.
  function inTurn(request, failure) {
    lastRequest = lastRequest.then(request).catch((error) => showFailure(failure, error.message));
  }

  function stepped(delay = 0) {
    steps += 1;
    showState();
    clearTimeout(pause);
    pause = setTimeout(inTurn, delay, review, "Not checked");
  }

  async function review() {
    const asked = steps;
    if (asked === answeredSteps) return;
    const answer = await ask("POST");
    if (asked !== steps) return;
    answeredSteps = asked;
    refused = answer.refused.map((index) => work.edits[index]);
    made = work.edits.filter((edit) => !refused.includes(edit));
    show(answer);
  }

  async function save() {
    try {
      Object.assign(saved, await ask("PUT"));
      hasSaved = true;
      $("failure").hidden = true;
    } finally {
      stepped();
    }
  }

  // Showing its answer

  function show(answer) {
    if (yaml.value !== answer.text) yaml.value = answer.text;
    numberLines();
    // While there are errors, which nodes the rules guard is not known, so what was last known stays.
    if (!answer.is_valid && shownParts.has("rules")) delete answer.parts.rules;
    for (const [id, html] of Object.entries(answer.parts)) fill(id, html);
    if (isFormOld) showForm(answer.form);
    $("node").value = editedNode() ?? "";
    $("remove").disabled = editedNode() === undefined;
    $("undrawn").hidden = answer.is_valid;
    $("outdated").hidden = !answer.is_outdated;
    if (answeredSteps > Number($("failure").dataset.until)) $("failure").hidden = true;
    markRefusedFields();
    markInGraph();
    showState();
  }

  function fill(id, html) {
    if (shownParts.get(id) !== html) $(id).innerHTML = html;
    shownParts.set(id, html);
  }

  function showForm(html) {
    const focused = form.contains(document.activeElement) ? document.activeElement : null;
    const [before, wasOpen] = [editedNode(), form.querySelector("details")?.open];
    form.innerHTML = html;
    isFormOld = false;
    if (editedNode() !== before) {
      form.scrollTop = 0;
      // Only now, or the list of edits would grow for as long as the page is open.
      startFromYaml();
    } else if (wasOpen) form.querySelector("details").open = true;
    const twin = focused && $(focused.id);
    (fieldToFocus ? form.querySelector(fieldToFocus) : twin)?.focus();
    if (twin && focused.selectionEnd) twin.setSelectionRange(focused.selectionStart, focused.selectionEnd);
    fieldToFocus = null;
  }

  function markRefusedFields() {
    for (const field of form.querySelectorAll("[name]")) {
      field.ariaInvalid = refused.some((edit) => edit.node === editedNode() && edit.key === field.name);
    }
  }

  // The graph's own script marks the node that was clicked.
  function markInGraph() {
    const node = $("graph").querySelector(`[data-node="${CSS.escape(work.chosen)}"]:not(.chosen)`);
    node?.dispatchEvent(new MouseEvent("click"));
  }

  function showState() {
    const state = isUnsaved() ? "Unsaved changes" : hasSaved ? "✓ Saved" : "";
    if ($("state").textContent !== state) $("state").textContent = state;
    $("discard").hidden = !isUnsaved();
    $("editor").ariaBusy = steps !== answeredSteps;
  }

  // It stays until the person has done something more and that has been answered.
  function showFailure(title, message) {
    const [heading, text] = $("failure").children;
    [heading.textContent, text.textContent] = [`${title}. Your text is kept on this page`, message];
    $("failure").dataset.until = steps;
    $("failure").hidden = false;
  }

  function numberLines() {
    $("numbers").textContent = yaml.value.split("\n").map((_, index) => index + 1).join("\n");
    $("numbers").scrollTop = yaml.scrollTop;
  }

  // What the person does

  const editedNode = () => form.querySelector("[data-edited]")?.dataset.edited;

  function replaceEdits(isOld, ...newer) {
    work.edits = [...work.edits.filter((edit) => !isOld(edit)), ...newer];
  }

  function startFromYaml() {
    work.text = yaml.value;
    replaceEdits((edit) => made.includes(edit));
  }

  function setField(field) {
    const edit = { op: "set", node: editedNode(), key: field.name, text: field.value, reading: field.dataset.reading };
    const isTool = edit.key === "tool";
    // The arguments that were typed for an earlier tool need that tool in their place in the list.
    const mayGo = (each) => !isTool || each === work.edits.at(-1);
    replaceEdits((each) => each.node === edit.node && each.key === edit.key && mayGo(each), edit);
    isFormOld ||= isTool;
    stepped(isTool ? 0 : PAUSE_MS);
  }

  function choose(node, focus = null) {
    work.chosen = node;
    [isFormOld, fieldToFocus] = [true, focus];
    stepped();
  }

  function showTab(name) {
    for (const each of ["node", "yaml"]) {
      $(`${each}-tab`).ariaSelected = each === name;
      $(`${each}-pane`).hidden = each !== name;
    }
  }

  function showAdding(isShown) {
    $("adding").hidden = !isShown;
    $("new").ariaExpanded = isShown;
    $(isShown ? "new-id" : "new").focus();
  }

  // A diagnostic counts characters, and a text box counts UTF-16 units.
  function goToLine({ line, column, width }) {
    const lines = yaml.value.split("\n");
    const above = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
    const at = (count) => above + [...(lines[line - 1] ?? "")].slice(0, count).join("").length;
    showTab("yaml");
    yaml.focus();
    yaml.setSelectionRange(at(column - 1), at(column - 1 + Number(width)));
    yaml.scrollTop = line * parseFloat(getComputedStyle(yaml).lineHeight) - yaml.clientHeight / 2;
  }

  function showRule(label) {
    const rule = $("rules").querySelector(`[data-rule="${CSS.escape(label)}"]`);
    if (!rule) return;
    rule.open = true;
    rule.firstElementChild.focus();
  }

  yaml.addEventListener("input", () => {
    startFromYaml();
    numberLines();
    isFormOld = true;
    stepped(PAUSE_MS);
  });
  yaml.addEventListener("scroll", () => ($("numbers").scrollTop = yaml.scrollTop));

  form.addEventListener("change", ({ target }) => target.name === "tool" && setField(target));
  form.addEventListener("input", ({ target }) => {
    if (target.name === "tool") return;
    const field = target.closest(".field").querySelector("[name]");
    if (target.type === "checkbox") field.dataset.reading = target.checked ? "yaml" : "text";
    setField(field);
  });

  $("graph").addEventListener("click", ({ target, detail }) => {
    const id = target.closest("[data-node]")?.dataset.node;
    if (id === undefined) return;
    // A rule's check is named NODE@RULE.
    if (id.includes("@")) return showRule(id.slice(id.indexOf("@") + 1));
    showTab("node");
    const isByKeyboard = detail === 0;
    choose(id, isByKeyboard ? "[name]" : null);
  });

  $("problems").addEventListener("click", ({ target }) => {
    if (target.dataset.line) goToLine(target.dataset);
    if (!target.dataset.takeBack) return;
    replaceEdits((edit) => edit === refused[target.dataset.takeBack]);
    choose(work.chosen, "[name]");
  });

  $("adding").addEventListener("submit", (event) => {
    event.preventDefault();
    const node = $("new-id").value.trim();
    work.edits.push({ op: "add", node, text: $("new-tool").value });
    $("new-id").value = "";
    showAdding(false);
    choose(node, "textarea");
  });

  $("remove").addEventListener("click", () => {
    const node = editedNode();
    replaceEdits((edit) => edit.node === node && refused.includes(edit), { op: "remove", node });
    $("node").focus();
    $("remove").disabled = true;
    choose("");
  });

  $("new").addEventListener("click", () => showAdding($("adding").hidden));
  $("node").addEventListener("change", () => choose($("node").value));
  $("save").addEventListener("click", () => inTurn(save, "Not saved"));
  for (const name of ["node", "yaml"]) $(`${name}-tab`).addEventListener("click", () => showTab(name));

  document.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key !== "s") return;
    event.preventDefault();
    $("save").click();
  });
  window.addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());

  numberLines();
  stepped();
})();
