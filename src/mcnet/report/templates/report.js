function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    headings.forEach(other => other.removeAttribute("aria-sort"));
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const compare = (a, b) => "value" in a.dataset ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);
    const rows = [...table.tBodies[0].rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column]));
    table.tBodies[0].append(...rows);
    applyFilter();
  }));
}

// A browser takes seconds to lay out a thousand rows, so only the first are shown until more are asked for.
let mostRows = AT_ONCE;

function applyFilter() {
  const wanted = document.querySelector("#filter").value.trim().toLowerCase();
  for (const element of document.querySelectorAll("[data-case]")) {
    element.hidden = !element.dataset.case.toLowerCase().includes(wanted);
  }
  document.querySelectorAll("#cases tr[data-case]:not([hidden])").forEach((row, place) => row.classList.toggle("later", place >= mostRows));
}

// The later cases are in noscript elements, which cost nothing to open. Returns whether any are left.
function addCases(count = Infinity) {
  const waiting = [...document.querySelectorAll("noscript")];
  for (const element of waiting.slice(0, count)) element.outerHTML = element.textContent;
  return waiting.length > count;
}

function addCasesWhenIdle() {
  setTimeout(() => addCases(20) && addCasesWhenIdle(), 200);
}

document.querySelectorAll("#cases").forEach(makeSortable);
document.querySelector("#filter")?.addEventListener("input", () => { addCases(); applyFilter(); });
document.querySelector("#all")?.addEventListener("click", event => { mostRows = Infinity; event.target.hidden = true; applyFilter(); });
document.addEventListener("click", event => event.target.matches("a[href^='#case-']") && addCases());
addEventListener("beforeprint", () => addCases());
addEventListener("load", addCasesWhenIdle);
