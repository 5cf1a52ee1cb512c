"use strict";

// The page is complete without this script, which adds sorting, searching and zooming.
const ROWS_AT_FIRST = 12;

function enhanceTable(section) {
  const table = section.querySelector("table");
  const search = section.querySelector("input[type=search]");
  const showDetails = section.querySelector("input[type=checkbox]");
  const more = section.querySelector(".more");
  let limit = ROWS_AT_FIRST;

  function refresh() {
    const words = search ? search.value.toLowerCase().split(/\s+/) : [];
    let matches = 0;
    for (const body of table.tBodies) {
      const text = body.textContent.toLowerCase();
      body.hidden = !words.every((word) => text.includes(word)) || ++matches > limit;
    }
    if (showDetails) {
      for (const row of table.querySelectorAll(".detail")) row.hidden = !showDetails.checked;
    }
    section.querySelector(".no-match").hidden = matches > 0;
    more.hidden = matches <= limit;
    more.textContent = `Show all ${matches} rows`;
  }

  function sortBy(heading) {
    const numeric = heading.classList.contains("number");
    const before = heading.getAttribute("aria-sort");
    const ascending = before ? before === "descending" : !numeric;
    const cell = (body) => body.rows[0].cells[heading.cellIndex];
    const compare = numeric
      ? (a, b) => cell(a).dataset.value - cell(b).dataset.value
      : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    table.append(...[...table.tBodies].sort(ascending ? compare : (a, b) => compare(b, a)));
    refresh();
  }

  for (const heading of table.tHead.rows[0].cells) {
    heading.addEventListener("click", () => sortBy(heading));
  }
  more.addEventListener("click", () => {
    limit = Infinity;
    refresh();
  });
  section.addEventListener("input", refresh);
  section.querySelector(".controls").hidden = false;
  refresh();
}

function enhanceIcicle(icicle) {
  const tiles = [...icicle.children];

  function zoomTo(focus) {
    const place = (share) => Math.min(Math.max((share - focus.left) / focus.width, 0), 1);
    for (const tile of tiles) {
      const left = place(Number(tile.dataset.left));
      const right = place(Number(tile.dataset.left) + Number(tile.dataset.width));
      tile.hidden = right - left < 1e-6;
      tile.style.left = `${100 * left}%`;
      tile.style.width = `${100 * (right - left)}%`;
    }
  }

  for (const tile of tiles) {
    const describe = () => (document.getElementById("layer-detail").textContent = tile.title);
    tile.addEventListener("click", () => zoomTo(tile.dataset));
    tile.addEventListener("mouseenter", describe);
    tile.addEventListener("focus", describe);
  }
}

document.querySelectorAll("[data-section]").forEach(enhanceTable);
document.querySelectorAll(".icicle").forEach(enhanceIcicle);
