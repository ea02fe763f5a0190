// A timeline and a flame graph for each device.

const CHART_OPTIONS = { responsive: true, displaylogo: false, showTips: false, showSendToCloud: false };
const FONT = { family: "system-ui, sans-serif" };
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

// Plotly reads tags in its labels.
function plainLabel(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function addChart(title, hint, className) {
  const [heading, note, chart] = ["h3", "p", "div"].map((tag) => document.createElement(tag));
  heading.textContent = title;
  note.textContent = hint;
  note.className = "hint";
  chart.className = className;
  document.getElementById("charts").append(heading, note, chart);
  return chart;
}

function drawTimeline(device) {
  const names = ["live", "reserved", "resident"].filter((name) => device[name]?.bytes.length);
  const drawn = names.flatMap((name) => device[name].bytes);
  const highest = drawn.reduce((a, b) => Math.max(a, b), 1);
  const power = Math.min(Math.floor(Math.log2(highest) / 10), UNITS.length - 1);
  const styles = {
    live: { fill: "tozeroy", line: { shape: "hv", width: 1, color: "#2368b0" } },
    reserved: { line: { shape: "hv", width: 1.5, color: "#d97a1a" } },
    resident: { line: { shape: "hv", width: 2, color: "#1d2733" } },
  };
  const series = (name) => ({
    name,
    x: device[name].seconds,
    y: device[name].bytes.map((bytes) => bytes / 1024 ** power),
    mode: "lines",
    hovertemplate: `%{y:.2f} ${UNITS[power]}`,
    ...styles[name],
  });
  const annotations = [];
  if (device.peak) {
    const [seconds, bytes, text] = device.peak;
    annotations.push({ x: seconds, y: bytes / 1024 ** power, text: `peak ${text}`, ax: 0, ay: -22 });
  }
  if (device.refusedAt) {
    annotations.push({ x: device.refusedAt, y: 0, text: "refused", bgcolor: "#ffd9d4", ax: 0 });
  }
  const hint = "Drag over a stretch of time to see which lines grew in it; double-click to go back.";
  const chart = addChart(`Timeline (${device.name})`, hint, "timeline");
  Plotly.newPlot(
    chart,
    names.map(series),
    {
      height: 340,
      font: FONT,
      margin: { t: 30, r: 20, b: 45, l: 60 },
      hovermode: "x unified",
      legend: { orientation: "h", x: 0, y: 1.12, traceorder: "normal" },
      xaxis: { title: { text: "seconds" }, exponentformat: "none", rangemode: "tozero" },
      yaxis: { title: { text: UNITS[power] }, rangemode: "tozero", fixedrange: true },
      annotations,
    },
    CHART_OPTIONS,
  );
  followDrags(chart, device);
}

function drawFlameGraph({ name, flame }) {
  const depths = new Map();
  for (const box of flame) depths.set(box.id, (depths.get(box.parent) ?? 0) + 1);
  // Imports make thin, very deep stacks. Those are cut off until a zoom widens them.
  const wide = flame.filter((box) => box.bytes >= flame[0].bytes / 50);
  const levels = Math.max(...wide.map((box) => depths.get(box.id)), 2);
  const hint = "Callers are below their callees, and your own code is orange. Click a box to zoom.";
  Plotly.newPlot(
    addChart(`Flame graph of the peak (${name})`, hint, "flame"),
    [
      {
        type: "icicle",
        ids: flame.map((box) => box.id),
        parents: flame.map((box) => box.parent),
        labels: flame.map((box) => `${plainLabel(box.label)}<br>${box.size}`),
        hovertext: flame.map((box) => `${plainLabel(box.place)}<br>${plainLabel(box.source)}`),
        values: flame.map((box) => box.bytes),
        marker: { colors: flame.map((box) => (box.own ? "#ffc27d" : "#d3dde8")) },
        maxdepth: levels,
        branchvalues: "total",
        hoverinfo: "label+text+percent root",
        tiling: { orientation: "v", flip: "y" },
        leaf: { opacity: 1 },
        pathbar: { visible: false },
      },
    ],
    {
      height: 30 + 42 * levels,
      font: FONT,
      margin: { t: 25, r: 0, b: 5, l: 0 },
    },
    CHART_OPTIONS,
  );
}

for (const device of content.timelines) {
  drawTimeline(device);
  if (device.flame?.length) drawFlameGraph(device);
}
