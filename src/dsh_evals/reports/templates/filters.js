// The controls in #filters, and the long table that they narrow.
const control = (name) => $(`#filters [name=${name}]`);
const wordsOf = (search) => (search ?? "").toLowerCase().split(/\s+/).filter(Boolean);
const byName = new Intl.Collator("en", { numeric: true }).compare;

// With fewer than `least` values to choose from, the control is hidden.
function offer(name, values, least) {
  const distinct = [...new Set(values)];
  for (const value of distinct) control(name).append(new Option(value, value));
  control(name).hidden = distinct.length < least;
}

function chosenFilters(names) {
  const value = ({ type, checked, value }) => (type === "checkbox" && !checked ? "" : value);
  return Object.fromEntries(names.map((name) => [name, value(control(name))]));
}

function showFilters(names, view) {
  for (const name of names) {
    const input = control(name);
    if (input.type === "checkbox") input.checked = Boolean(view[name]);
    else if (input.value !== (view[name] ?? "")) input.value = view[name] ?? "";
    input.classList.toggle("set", Boolean(view[name]));
  }
}

// Thousands of rows at once would make every keystroke slow. Returns the first new row.
function addRows(body, items, rowOf, count) {
  const rows = items.slice(body.rows.length, body.rows.length + count).map(rowOf);
  body.append(...rows);
  const rest = items.length - body.rows.length;
  $("#more").hidden = !rest;
  $("#more").textContent = `Show more (${plural(rest, "case")} to go)`;
  return rows[0];
}
