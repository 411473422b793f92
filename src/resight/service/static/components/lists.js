// Lists, tables and their empty state.
import { createButton, createElement } from "../lib/dom.js";

/** Return a list that renders `items` with `createItem`, `pageSize` at a time. */
export function createPagedList(className, items, createItem, pageSize) {
  const list = createElement("ul", { className });
  const moreButton = createButton("", () => appendPage());

  function appendPage() {
    const pageItems = items.slice(list.children.length, list.children.length + pageSize);
    list.append(...pageItems.map((item) => createElement("li", createItem(item))));
    const remainingCount = items.length - list.children.length;
    moreButton.textContent = `Show more (${remainingCount.toLocaleString("en")} left)`;
    moreButton.hidden = !remainingCount;
  }

  appendPage();
  return createElement("div.paged-list", list, moreButton);
}

/** Return a scrollable table with one row per item. `columns` maps each heading to a function of an item. */
export function createTable(label, columns, items) {
  const headings = Object.keys(columns).map((heading) => createElement("th", { scope: "col" }, heading));
  const rows = items.map((item) => {
    return createElement(
      "tr",
      Object.values(columns).map((getCell) => createElement("td", getCell(item))),
    );
  });
  const table = createElement(
    "table",
    createElement("thead", createElement("tr", headings)),
    createElement("tbody", rows),
  );
  return createElement("div.table-scroller", { tabIndex: 0, role: "group", ariaLabel: label }, table);
}

export function createEmptyState(heading, explanation) {
  return createElement("div.empty", createElement("strong", heading), createElement("p", explanation));
}
