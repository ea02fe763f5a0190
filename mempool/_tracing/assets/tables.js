// Sorting and searching for every table, and the span tree.

const FIRST_ROWS = 20;
const search = document.getElementById("search");

function matchesSearch(text) {
  const lower = text.toLowerCase();
  return search.value.toLowerCase().split(/\s+/).every((word) => lower.includes(word));
}

// Calls sort(column, direction) when a heading is clicked, with -1 first and then 1.
function onHeadingClick(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const ascending = heading.getAttribute("aria-sort") === "descending";
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      sort(column, ascending ? 1 : -1);
    });
  });
}

function compareKeys(a, b) {
  return typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b;
}

function makeInteractive(table) {
  let most = FIRST_ROWS;
  // The source around a line is folded away, and would match its neighbours.
  const textOf = (row) =>
    [...row.cells].map((cell) => (cell.querySelector("summary") ?? cell).textContent).join(" ");

  function filter() {
    let found = 0;
    for (const row of table.tBodies[0].rows) row.hidden = !matchesSearch(textOf(row)) || ++found > most;
    const caption = table.createCaption();
    caption.textContent = found ? "" : "No row matches.";
    if (found > most) {
      const more = caption.appendChild(document.createElement("button"));
      more.textContent = `Show ${found - most} more`;
      more.addEventListener("click", () => {
        most = Infinity;
        filter();
      });
    }
  }

  const key = (cell) => ("value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent);
  onHeadingClick(table, (column, direction) => {
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => direction * compareKeys(key(a.cells[column]), key(b.cells[column])));
    table.tBodies[0].append(...rows);
    filter();
  });
  search.addEventListener("input", filter);
  filter();
}

function showSpanTree(table, nodes) {
  const FEW_NODES = 200;
  const byId = new Map(nodes.map((node) => [node.id, node]));
  for (const node of nodes) {
    const parent = byId.get(node.parent);
    node.children = [];
    node.depth = parent ? parent.depth + 1 : 0;
    node.open = !parent || nodes.length <= FEW_NODES;
    parent?.children.push(node);
  }

  function makeRow(node) {
    const row = document.createElement("tr");
    const name = document.createElement(node.children.length ? "button" : "span");
    const details = document.createElement("span");
    name.textContent = node.name;
    details.textContent = node.details;
    details.className = "details";
    if (node.children.length) {
      name.setAttribute("aria-expanded", node.open);
      name.addEventListener("click", () => {
        name.setAttribute("aria-expanded", (node.open = !node.open));
        render();
        name.focus();
      });
    }
    row.insertCell().append(name, details);
    row.cells[0].style.paddingLeft = `${1.5 + 1.2 * Math.min(node.depth, 30)}em`;
    for (const [text] of node.figures) row.insertCell().textContent = text;
    return row;
  }

  function render() {
    const isSearching = search.value.trim() !== "";
    const rows = [];
    for (const waiting = [nodes[0]]; waiting.length; ) {
      const node = waiting.pop();
      if (matchesSearch(`${node.name} ${node.details}`)) rows.push((node.row ??= makeRow(node)));
      if (node.open || isSearching) waiting.push(...[...node.children].reverse());
    }
    table.tBodies[0].replaceChildren(...rows);
  }

  onHeadingClick(table, (column, direction) => {
    const key = (node) => (column ? node.figures[column - 1][1] : node.name);
    for (const node of nodes) node.children.sort((a, b) => direction * compareKeys(key(a), key(b)));
    render();
  });
  search.addEventListener("input", render);
  render();
}

document.querySelectorAll("table.figures").forEach(makeInteractive);
showSpanTree(document.getElementById("tree"), content.nodes);
if (content.nodes.length < content.nodeCount) {
  document.getElementById("omitted").textContent =
    `These are the ${content.nodes.length} heaviest or slowest of ${content.nodeCount} nodes.`;
}
