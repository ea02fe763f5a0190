// Sorting for every table, and the span tree.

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

function makeSortable(table) {
  const key = (cell) => ("value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent);
  onHeadingClick(table, (column, direction) => {
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => direction * compareKeys(key(a.cells[column]), key(b.cells[column])));
    table.tBodies[0].append(...rows);
  });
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
    const rows = [];
    for (const waiting = [nodes[0]]; waiting.length; ) {
      const node = waiting.pop();
      rows.push((node.row ??= makeRow(node)));
      if (node.open) waiting.push(...[...node.children].reverse());
    }
    table.tBodies[0].replaceChildren(...rows);
  }

  onHeadingClick(table, (column, direction) => {
    const key = (node) => (column ? node.figures[column - 1][1] : node.name);
    for (const node of nodes) node.children.sort((a, b) => direction * compareKeys(key(a), key(b)));
    render();
  });
  render();
}

document.querySelectorAll("table.figures").forEach(makeSortable);
showSpanTree(document.getElementById("tree"), content.nodes);
if (content.nodes.length < content.nodeCount) {
  document.getElementById("omitted").textContent =
    `These are the ${content.nodes.length} heaviest or slowest of ${content.nodeCount} nodes.`;
}
