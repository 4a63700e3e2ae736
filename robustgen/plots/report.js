// Checking labels in the page. Users' text reaches the page only through textContent and value.
const { kind, classes, rows, lists, download } = JSON.parse(document.getElementById("review-data").textContent);
const $ = id => document.getElementById(id);
const table = $("queue"), body = table.tBodies[0], CORRECTED = download.headings.indexOf("corrected");
const elements = new Map([...body.rows].map(row => [row.dataset.position, row]));
const fold = text => text.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
const tagsOf = label => label === "[]" ? [] : label.split(";").filter(tag => tag.trim());
const joined = tags => [...new Set(tags)].sort().join(";") || "[]";
let current = null, list = null;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Marks. Each keeps its row's name and fingerprint, but no cell of the data, and the correction that it replaced.
const STORE = `robustgen:${download.data}`;
const idOf = line => JSON.stringify(line.slice(0, download.own).filter((_, column) => column !== CORRECTED));
let marks = {};

function storing(action) {
  try {
    action();
  } catch {
    $("unsaved").hidden = false;
  }
}

const restore = () => $("unsaved").hidden && storing(() => marks = JSON.parse(localStorage.getItem(STORE)) ?? {});

function answer(line) {
  const mark = marks[idOf(line)];
  // A correction that a later fit was given is newer than the mark.
  return mark && mark.replaced === line[CORRECTED] ? mark.line[CORRECTED] : line[CORRECTED];
}

function mark(position, label, advance = true) {
  restore(); // Another tab may have made marks.
  const line = download.lines[position], own = line.slice(0, download.own);
  own[CORRECTED] = label;
  if (label) marks[idOf(line)] = { line: own, replaced: line[CORRECTED] };
  else delete marks[idOf(line)];
  storing(() => localStorage.setItem(STORE, JSON.stringify(marks)));
  current = position;
  if (label && advance) move(1);
  else draw();
}

function checkedLines() {
  const lines = new Map(Object.entries(marks).map(([id, { line }]) => [id, line]));
  for (const line of Object.values(download.lines)) lines.set(idOf(line), line.with(CORRECTED, answer(line)));
  return [...lines.values()].filter(line => line[CORRECTED]);
}

// The label that some typed text stands for, or undefined.
function understand(text) {
  const find = typed => classes.find(name => name === typed) ?? classes.find(name => fold(name) === fold(typed));
  if (kind === "numbers") return Number.isFinite(Number(text)) ? String(Number(text)) : undefined;
  if (kind === "classes") return find(text);
  const tags = tagsOf(text).map(find);
  return tags.includes(undefined) ? undefined : joined(tags);
}

function choose(name) {
  if (kind === "classes") return mark(current, name);
  const tags = tagsOf(answer(download.lines[current]) || rows[current].given);
  mark(current, joined(tags.includes(name) ? tags.filter(tag => tag !== name) : [...tags, name]), false);
}

// Digits that are classes are their own keys.
const keyed = classes.length > 50 ? [] : classes.map((name, index) => [
  classes.every(each => /^\d$/.test(each)) ? name : index < 9 ? String(index + 1) : null, name,
]);

// Drawing.
const visible = () => [...body.rows].filter(row => !row.hidden);

function move(step) {
  const shown = visible(), next = shown[shown.indexOf(elements.get(current)) + step];
  current = next?.dataset.position ?? current;
  draw();
  if (!next) return;
  const box = table.parentElement, top = next.offsetTop - table.tHead.offsetHeight;
  box.scrollTop = Math.max(Math.min(box.scrollTop, top), next.offsetTop + next.offsetHeight - box.clientHeight);
}

function draw() {
  for (const [position, row] of elements) {
    const label = answer(download.lines[position]), { given, other } = rows[position];
    row.querySelector(".keep").ariaPressed = !!label && label === given;
    row.querySelector(".take").ariaPressed = !!label && label === other && label !== given;
    const input = row.querySelector("input");
    if (input !== document.activeElement) {
      input.value = label === given || label === other ? "" : label;
      input.setCustomValidity("");
    }
    row.classList.toggle("marked", !!label);
    row.classList.toggle("current", position === current);
  }
  const lines = checkedLines(), changed = lines.filter(line => line[CORRECTED] !== line[CORRECTED - 1]).length;
  $("progress").textContent = `${lines.length} checked, ${changed} changed`;
  $("download").disabled = !lines.length;
  compare();
}

// The current row above its nearest rows.
function compare() {
  $("compare").hidden = current === null;
  if (current === null) return;
  const row = rows[current], label = answer(download.lines[current]);
  const chosen = kind === "tags" ? tagsOf(label || row.given) : [label];
  $("choices").replaceChildren(...keyed.map(([key, name]) => make(
    "button", { ariaPressed: chosen.includes(name), onclick: () => choose(name) }, key && key !== name ? make("kbd", {}, key) : "", name,
  )));
  const line = (each, role) => make(
    "tr", {}, make("th", {}, role), make("td", {}, each.name),
    each.picture ? make("td", {}, make("img", { src: each.picture, alt: each.name })) : "",
    make("td", { className: (each.checked || each.given) === row.given ? "given" : "suggested" }, each.checked ? `${each.checked} (checked)` : each.given || "no label"),
    ...each.cells.map(cell => make("td", { className: cell.length > 50 ? "long" : "" }, cell)),
  );
  $("nearest").tBodies[0].replaceChildren(line(row, "This row"), ...row.near.map(position => line(rows[position], "Nearby")));
}

function filter() {
  const wanted = fold($("filter").value), listed = new Set(lists[list].map(String));
  for (const [position, row] of elements) {
    const { name, given, other, cells } = rows[position];
    row.hidden = !listed.has(position) || (!!wanted && !fold([name, given, other, ...cells].join("\t")).includes(wanted));
  }
  const shown = visible();
  current = (shown.find(row => !answer(download.lines[row.dataset.position])) ?? shown[0])?.dataset.position ?? null;
  table.parentElement.scrollTop = current === null ? 0 : elements.get(current).offsetTop - table.tHead.offsetHeight;
  draw();
}

function show(name) {
  list = name;
  for (const tab of document.querySelectorAll("button[data-list]")) tab.ariaPressed = tab.dataset.list === name;
  for (const about of document.querySelectorAll("p[data-list]")) about.hidden = about.dataset.list !== name;
  for (const heading of table.tHead.rows[0].cells) heading.ariaSort = null;
  body.append(...lists[name].map(position => elements.get(String(position))));
  filter();
}

// The corrections file. An apostrophe keeps a spreadsheet from running a cell, and robustgen takes it off again.
function csv(lines) {
  const safe = cell => /^'*[=+\-@\t\r]/.test(cell) && !/^[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?%?$/.test(cell) ? `'${cell}` : cell;
  const quoted = cell => /[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
  return "\ufeff" + lines.map(line => download.headings.map((_, column) => quoted(safe(line[column] ?? ""))).join(",") + "\r\n").join("");
}

$("download").onclick = () => {
  const href = URL.createObjectURL(new Blob([csv([download.headings, ...checkedLines()])], { type: "text/csv" }));
  make("a", { href, download: "corrections.csv" }).click();
};

body.onclick = ({ target }) => {
  const position = target.closest("tr")?.dataset.position, button = target.closest("button");
  if (position === undefined) return;
  current = position;
  if (!button) return draw();
  mark(position, button.ariaPressed === "true" ? "" : rows[position][button.matches(".keep") ? "given" : "other"]);
};

body.onchange = ({ target }) => {
  const label = target.value.trim() && understand(target.value.trim());
  target.setCustomValidity(label === undefined ? { classes: "No class has this name.", tags: "Separate known tags with ;", numbers: "Type a number, such as 12.5" }[kind] : "");
  if (!target.reportValidity()) return;
  table.parentElement.focus({ preventScroll: true });
  mark(target.closest("tr").dataset.position, label);
};

document.onkeydown = event => {
  if (event.key === "Escape") table.parentElement.focus({ preventScroll: true });
  if (current === null || event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const { top, bottom } = table.parentElement.getBoundingClientRect();
  if (top > innerHeight || Math.max(bottom, $("compare").getBoundingClientRect().bottom) < 0) return; // No marks out of sight.
  const inside = $("review").contains(event.target), name = keyed.find(([key]) => key === event.key)?.[1];
  // Not Y and N, which a reviewer of "yes" and "no" would take for those labels.
  const action = name !== undefined ? () => choose(name) : {
    c: () => rows[current].given && mark(current, rows[current].given),
    s: () => mark(current, rows[current].other),
    u: () => mark(current, ""),
    e: () => elements.get(current).querySelector("input").select(),
    j: () => move(1),
    k: () => move(-1),
    arrowdown: inside && (() => move(1)),
    arrowup: inside && (() => move(-1)),
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || /^(j|k|Arrow)/.test(event.key)) action(); // A key held down must not mark rows unseen.
};

const words = new Intl.Collator(undefined, { numeric: true });
for (const button of table.querySelectorAll("th button")) button.onclick = () => {
  const heading = button.parentElement, sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const value = row => row.cells[heading.cellIndex].dataset.value ?? row.cells[heading.cellIndex].textContent;
  const number = row => Number(value(row).replace(/^(-?\d+),(\d\d?|\d{4,})$/, "$1.$2"));
  const all = [...body.rows], numeric = all.every(row => !Number.isNaN(number(row)));
  body.append(...all.sort((a, b) => sign * (numeric ? number(a) - number(b) : words.compare(value(a), value(b)))));
  filter();
};

$("filter").oninput = filter;
for (const tab of document.querySelectorAll("button[data-list]")) tab.onclick = () => show(tab.dataset.list);
addEventListener("storage", () => (restore(), draw()));
restore();
show($("review").dataset.first);
