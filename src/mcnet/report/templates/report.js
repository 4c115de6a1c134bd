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
  }));
}

function filterByName(text) {
  for (const element of document.querySelectorAll("[data-case]")) {
    element.hidden = !element.dataset.case.toLowerCase().includes(text.trim().toLowerCase());
  }
}

document.querySelectorAll("#cases").forEach(makeSortable);
document.querySelector("#filter")?.addEventListener("input", event => filterByName(event.target.value));
