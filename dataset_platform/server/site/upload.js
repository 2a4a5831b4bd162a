// The upload page: log in with a key, choose a dataset and files, preview, confirm, and read the report.
"use strict";

// The server fills these two in from its tables of load modes and file formats.
const REPLACING_MODES = [];
const EXTENSIONS = [];
const MODES = {
  append: "add the rows",
  replace: "take the place of all stored rows",
  upsert: "update known rows, and add new ones",
  insert_new: "add only the rows that are new",
  history: "keep a version of each change",
};
const UNITS = { KB: 1e3, MB: 1e6, GB: 1e9 };
const $ = (id) => document.getElementById(id);
const state = { key: "", catalog: null, files: [], mapped: new Map() };

// Text from files only ever becomes text nodes.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const paragraph = (className, text) => make("p", { className }, text);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const isShrink = (error) => error.kind === "shrink";
const modeLabel = (mode) => (mode in MODES ? `${mode}: ${MODES[mode]}` : mode);
const dataset = () => state.catalog.datasets.find((entry) => entry.id === $("dataset").value);

function table(headings, rows) {
  const line = (tag, cells) => make("tr", {}, cells.map((cell) => make(tag, {}, cell)));
  return make("div", { className: "scroll" }, make("table", {}, line("th", headings), rows.map((row) => line("td", row))));
}

// Without "omit", a wrong key would bring up the browser's own login box.
async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${state.key}` };
  const response = await fetch(path, { ...options, headers, credentials: "omit" }).catch(() => {
    throw new Error("The server did not answer, or a file has changed since you chose it. Choose the files again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok && !answer.files) throw new Error(answer.detail ?? `The server answered ${response.status}.`);
  return answer;
}

function send(route, force = false) {
  const query = new URLSearchParams({ mode: $("mode").value, force });
  for (const [header, column] of state.mapped) query.append("map", `${header}=${column}`);
  const body = new FormData();
  for (const file of state.files) body.append("files", file);
  return call(`datasets/${dataset().id}/${route}?${query}`, { method: "POST", body });
}

// The form is locked meanwhile, so that what is confirmed is what was previewed.
async function working(text, work) {
  $("problem").textContent = "";
  $("busy").textContent = text;
  $("choice").disabled = true;
  try {
    await work();
  } catch (error) {
    $("problem").textContent = error.message;
    $("problem").scrollIntoView({ block: "nearest" });
  } finally {
    $("busy").textContent = "";
    $("choice").disabled = false;
  }
}

async function logIn() {
  state.key = $("key").value.trim();
  if (!/^\w+$/.test(state.key)) throw new Error("The key is not known.");
  state.catalog = await call("datasets");
  const open = state.catalog.datasets.filter((entry) => entry.modes.length > 0);
  if (!open.length) throw new Error("This key cannot upload to any dataset. Ask the dataset's owner for another.");
  $("dataset").replaceChildren(...open.map((entry) => new Option(entry.name, entry.id)));
  $("limit").textContent = `Files such as ${EXTENSIONS.join(", ")}, up to ${state.catalog.max_upload} together`;
  $("login").hidden = true;
  $("choice").hidden = false;
  await chooseDataset();
}

async function chooseDataset() {
  $("preview").replaceChildren();
  $("force")?.remove();
  $("mode").replaceChildren(...dataset().modes.map((mode) => new Option(modeLabel(mode), mode)));
  $("description").textContent = dataset().description ?? "";
  const schema = await call(`datasets/${dataset().id}/schema`);
  $("columns").replaceChildren(...schema.columns.map((column) => new Option(column.label, column.name)));
  state.mapped.clear();
  await preview();
}

async function chooseFiles(files) {
  const [, number, unit] = state.catalog.max_upload.toUpperCase().match(/(\d+) ?(\w+)/);
  const isTooLarge = files.reduce((size, file) => size + file.size, 0) > number * UNITS[unit];
  state.files = isTooLarge ? [] : files;
  state.mapped.clear();
  $("preview").replaceChildren();
  $("force")?.remove();
  if (isTooLarge) throw new Error(`The files are larger than ${state.catalog.max_upload} together.`);
  await preview();
}

async function preview() {
  $("report").replaceChildren();
  $("confirm")?.remove();
  if (!state.files.length) return;
  const result = await send("preview");
  const taken = result.files.filter((file) => file.status === "loaded").length;
  const replaces = REPLACING_MODES.includes(result.mode) && taken > 0;
  const label = replaces ? `Replace all rows with ${counted(taken, "file")}` : `Load ${counted(taken, "file")}`;
  const onclick = () => working("Loading…", load);
  $("preview").replaceChildren(
    make("h2", {}, "Preview"),
    paragraph("hint", "Nothing is loaded until you confirm."),
    ...result.files.map((file) => fileCard(file, "would be", result.is_sample)),
    make("div", { id: "confirm" },
      messages(result),
      replaces && paragraph("warn", `This removes every row that ${dataset().name} has now.`),
      forceQuestion(result) || (taken
        ? make("button", { className: replaces ? "danger" : "", onclick }, label)
        : paragraph("warn", "There is nothing to load.")),
    ),
  );
}

// If the guard against shrinking refused files: what they would remove, and a button that works once that is confirmed.
function forceQuestion({ files }) {
  const losses = files.flatMap((file) => file.errors.filter(isShrink).map((error) => `${file.name} ${error.reason}.`));
  if (!losses.length) return null;
  const onclick = () => {
    box.click(); // a confirmation counts once
    working("Loading…", () => load(true));
  };
  const button = make("button", { className: "danger", disabled: true, onclick }, "Remove the data and load");
  const box = make("input", { type: "checkbox", onchange: () => (button.disabled = !box.checked) });
  return make("div", { id: "force", className: "bad" },
    make("h3", {}, `Remove most of ${dataset().name}?`),
    losses.map((loss) => paragraph("", loss)),
    paragraph("hint", "A file that was cut short looks like this. If you continue, the audit trail records it."),
    make("label", {}, box, " The files are complete, and this data should be removed"),
    button,
  );
}

async function load(force = false) {
  const report = await send("uploads", force);
  const question = forceQuestion(report); // a key that cannot read learns of it only now
  const [kind, verdict] = {
    success: ["good", "Loaded"],
    warning: ["warn", report.changed === false ? "Nothing changed" : "Loaded, with warnings"],
  }[report.status] ?? ["bad", "Nothing was loaded"];
  if (!question) state.files = [];
  $("preview").replaceChildren();
  $("report").replaceChildren(
    make("h2", {}, "Report"),
    paragraph(kind, `${verdict}: ${counts(report.rows)}.`),
    ...messages(report),
    ...report.files.map((file) => fileCard(file, "was")),
    question ?? "",
    paragraph("hint", `Load ${report.id} of ${dataset().name}, in mode ${report.mode}.`),
  );
  $("report").focus();
}

function counts(rows, isSample) {
  const kinds = isSample ? ["rejected"] : ["inserted", "updated", "skipped", "blocked", "rejected", "deleted"];
  const parts = kinds.filter((kind) => rows[kind]).map((kind) => `${rows[kind].toLocaleString("en")} ${kind}`);
  return [`${counted(rows.read, "row")} read`, ...parts].join(", ");
}

function messages({ errors = [], notes = [], checks = [] }) {
  const failed = checks.filter((check) => !check.passed && !errors.some((e) => e.message === check.message.message));
  return [
    ...errors.filter((error) => !isShrink(error)).map((error) => paragraph("bad", error.message)),
    ...failed.map((check) => paragraph(check.severity === "error" ? "bad" : "warn", check.message.message)),
    ...notes.map((note) => paragraph("hint", note.message)),
  ];
}

function fileCard(file, verb, isSample) {
  const listed = (title, names) => names.length > 0 && paragraph("hint", `${title}: ${names.join(", ")}`);
  return make("article", {},
    make("h3", {}, file.name),
    paragraph("hint", `It ${verb} ${file.status.replace("_", " ")}: ${counts(file.rows, isSample)}.`),
    messages(file),
    listed("Columns that the dataset does not have", file.extra_columns),
    listed("Columns that the file lacks", file.missing_columns),
    (file.tables ?? []).map(contents),
  );
}

function contents({ member, columns, first_rows: rows }) {
  const mapping = columns.map((column) => [column.header, column.sample, columnField(column), column.type]);
  const names = [...new Set(columns.map(({ column }) => column))].filter((name) => name in (rows[0] ?? {}));
  return [
    make("h4", {}, member ? `Columns of ${member}` : "Columns"),
    table(["Header", "Example", "Goes to column", "Type"], mapping),
    names.length > 0 && [make("h4", {}, "First rows"), table(names, rows.map((row) => names.map((name) => row[name])))],
  ];
}

function columnField({ header, column }) {
  const value = state.mapped.get(header) ?? column ?? "";
  const field = make("input", { value, placeholder: "none", ariaLabel: `Column for ${header}` });
  field.setAttribute("list", "columns");
  field.onchange = () => {
    // An emptied field leaves the column out.
    if (header) state.mapped.set(header, field.value.trim());
    working("Reading the files…", preview);
  };
  return field;
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  working("Checking the key…", logIn);
};
$("dataset").onchange = () => working("Reading…", chooseDataset);
$("mode").onchange = () => working("Reading the files…", preview);
$("files").onchange = () => {
  const files = [...$("files").files];
  $("files").value = "";
  working("Reading the files…", () => chooseFiles(files));
};
document.ondragover = (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  $("drop").classList.remove("over");
  const files = [...event.dataTransfer.files];
  if (files.length && !$("choice").hidden && !$("choice").disabled) working("Reading the files…", () => chooseFiles(files));
};
