// The table of what grew in the stretch of a timeline that was dragged over.

// As in growth.py: the rise between two times, less the deepest fall between them.
function netRise({ seconds, bytes }, start, end) {
  const indexAt = (time) => Math.max(seconds.findLastIndex((each) => each <= time), 0);
  const values = bytes.slice(indexAt(start), indexAt(end) + 1);
  let highest = 0;
  let fall = 0;
  for (const value of values) {
    highest = Math.max(highest, value);
    fall = Math.max(fall, highest - value);
  }
  return values.at(-1) - values[0] - fall;
}

function formatSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 2 : 0)} ${UNITS[power]}`;
}

function showGrowth(panel, timeline, [start, end]) {
  const lines = new Map();
  for (const series of content.series) {
    const isShown = timeline.process === null || series.process === timeline.process;
    const bytes = netRise(series, start + timeline.offset, end + timeline.offset);
    if (!isShown || series.device !== timeline.device || bytes < series.least) continue;
    const line = lines.get(series.place) ?? { ...series, grew: 0 };
    line.grew += bytes;
    lines.set(series.place, line);
  }
  const heading = document.createElement("h4");
  const stretch = `from ${start.toFixed(2)} s to ${end.toFixed(2)} s`;
  heading.textContent = lines.size ? `Lines that grew ${stretch}` : `No line grew ${stretch}`;
  const table = document.createElement("table");
  for (const line of [...lines.values()].sort((a, b) => b.grew - a.grew)) {
    const row = table.insertRow();
    const mark = line.estimate ? "~" : "";
    for (const text of [formatSize(line.grew), `${formatSize(line.grew / (end - start))}/s`]) {
      Object.assign(row.insertCell(), { textContent: mark + text, className: "figure" });
    }
    const code = document.createElement("code");
    code.textContent = line.source;
    row.insertCell().append(`${line.place} `, code);
  }
  panel.replaceChildren(heading, table);
}

function followDrags(chart, timeline) {
  const panel = document.createElement("div");
  panel.className = "grew";
  chart.after(panel);
  chart.on("plotly_relayout", () => {
    const axis = chart.layout.xaxis;
    if (axis.autorange) panel.replaceChildren();
    else showGrowth(panel, timeline, axis.range);
  });
}
