// A table that is too wide shrinks a little. Beyond that, and on a phone, its rows become cards.
function fitTables() {
  for (const table of document.querySelectorAll("article table")) {
    table.classList.remove("cards");
    table.style.zoom = "";
    const room = table.closest("details, .text_html, .table-wrapper, section").clientWidth - 8;
    const share = room / table.scrollWidth;
    if (innerWidth <= 736 || share < 0.65) table.classList.toggle("cards", table.rows[0].cells.length > 1);
    else if (share < 0.99) table.style.zoom = 0.98 * share;
  }
}
addEventListener("load", fitTables);
addEventListener("resize", fitTables);
addEventListener("toggle", fitTables, true);
addEventListener("DOMContentLoaded", () => {
  for (const table of document.querySelectorAll("article table")) {
    const headings = [...table.tHead?.rows[0].cells ?? []].map(cell => cell.textContent.trim());
    for (const cell of table.querySelectorAll("td")) {
      if (headings[cell.cellIndex]) cell.dataset.heading = headings[cell.cellIndex];
      cell.classList.toggle("blank", !cell.textContent.trim());
    }
  }
  // In a paper's table, a cell that ends in (3) links to note 3, and shows it under the pointer.
  for (const note of document.querySelectorAll("article section > p")) {
    const mark = note.textContent.match(/^\((\d+)\) /);
    if (!mark) continue;
    note.id = `note-${mark[1]}`;
    for (const cell of document.querySelectorAll("td p")) {
      const ending = `(${mark[1]})`, text = cell.textContent;
      if (!/^[-+\d]/.test(text) || !text.endsWith(` ${ending}`)) continue;
      const link = { href: `#${note.id}`, textContent: ending, title: note.textContent };
      cell.replaceChildren(text.slice(0, -ending.length), Object.assign(document.createElement("a"), link));
    }
  }
  // A figure is shrunk to fit a phone, so a tap opens it at its full size.
  for (const image of document.querySelectorAll("article img:not(a img)")) {
    if (image.src.startsWith("data:")) continue;
    const link = Object.assign(document.createElement("a"), { href: image.src, className: "enlarge" });
    image.replaceWith(link);
    link.append(image);
  }
});
addEventListener("load", () => window.MathJax?.startup?.promise.then(() => {
  for (const equation of document.querySelectorAll("div.math")) {
    const share = equation.clientWidth / equation.scrollWidth;
    if (share < 1) equation.querySelector("mjx-container").style.zoom = 0.95 * share;
  }
}));
