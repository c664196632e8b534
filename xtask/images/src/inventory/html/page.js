"use strict";

const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const shown = /** @type {HTMLOutputElement} */ (document.getElementById("shown"));
const table = /** @type {HTMLTableElement} */ (document.getElementById("packages"));
const rows = Array.from(table.tBodies[0].rows, (row) => ({
  row,
  text: Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase(),
}));

/**
 * Leaves only the rows that hold every word of the query.
 * @param {string} query
 * @returns {void}
 */
function filter(query) {
  const words = query.toLowerCase().split(" ");
  for (const { row, text } of rows) {
    row.hidden = !words.every((word) => text.includes(word));
  }
  shown.value = `${rows.filter(({ row }) => !row.hidden).length} of ${rows.length}`;
}

search.addEventListener("input", () => filter(search.value));
for (const tile of Array.from(document.querySelectorAll("button"))) {
  tile.addEventListener("click", () => {
    search.value = tile.dataset.search || "";
    filter(search.value);
    search.focus();
  });
}
filter("");
