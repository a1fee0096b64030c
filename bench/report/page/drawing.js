// What the charts share. Names from the data reach the page only through `plain` or textContent.
"use strict";

const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#7a5195", "#8c6d31"];
const GREY = "#7b8494";
const RED = "#d1242f";
const CONTENDER_COLOURS = new Map([
  ["eager", GREY],
  ["inductor", "#e69f00"],
  ["inductor-tuned", "#8c6d31"],
  ["onnxruntime", "#009e73"],
  ["openvino", "#cc79a7"],
  ["tilestitch-tuned", "#7a5195"],
  ["tilestitch-untuned", "#56b4e9"],
]);

const colourOf = (contender) => CONTENDER_COLOURS.get(contender) ?? PALETTE[0];
const distinct = (values) => [...new Set(values)];
const rounded = (number) => String(Number(number.toPrecision(3)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** Plotly reads tags and links in its labels, unless they are written as entities. */
const plain = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const tooltip = (...lines) => lines.filter(Boolean).map(plain).join("<br>");

function unitFor(seconds) {
  const units = [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [size, name] = units.find(([least]) => seconds >= least) ?? [1e-9, "ns"];
  return { size, name };
}

function duration(seconds) {
  const unit = unitFor(seconds);
  return `${rounded(seconds / unit.size)} ${unit.name}`;
}

function element(tag, text = "") {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

function say(id, text) {
  const place = document.getElementById(id);
  Plotly.purge(place);
  place.style.height = "";
  place.replaceChildren(element("p", text));
}

function table(id, headings, rows) {
  if (rows.length === 0) return say(id, "None.");
  const made = element("table");
  made.insertRow().append(...headings.map((it) => element("th", it)));
  for (const row of rows) made.insertRow().append(...row.map((it) => element("td", it)));
  document.getElementById(id).replaceChildren(made);
}

/** Its ticks are whole numbers and fractions as people write them, not Plotly's lone digits. */
function logAxis(title, values, suffix = "") {
  const powers = values.filter((it) => it > 0).map(Math.log10);
  const low = powers.reduce((a, b) => Math.min(a, b), Infinity) - 0.15;
  const high = powers.reduce((a, b) => Math.max(a, b), -Infinity) + 0.15;
  const steps = high - low > 3.5 ? [1] : high - low > 1 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const tickvals = [];
  for (let power = Math.floor(low); power <= high; ++power)
    tickvals.push(...steps.map((step) => step * 10 ** power));
  const ticktext = tickvals.map((it) => rounded(it) + suffix);
  return { type: "log", title: { text: title }, range: [low, high], tickvals, ticktext };
}

/** Position i has the name names[i]. */
function namedAxis(names) {
  return { tickvals: names.map((_, i) => i), ticktext: names.map(plain), zeroline: false };
}

function rowsAxis(names) {
  const range = [names.length - 0.5, -0.5];
  return { ...namedAxis(names), range, showgrid: false, ticklabelstandoff: 6 };
}

/** Shades every other row, to show which marks belong together. */
function stripes(names) {
  const stripe = { type: "rect", layer: "below", xref: "paper", x0: 0, x1: 1, line: { width: 0 } };
  return names
    .map((_, row) => ({ ...stripe, y0: row - 0.5, y1: row + 0.5, fillcolor: "#7b849418" }))
    .filter((_, row) => row % 2 === 0);
}

function draw(id, traces, { xaxis, yaxis, height, ...layout }) {
  const place = document.getElementById(id);
  const axis = { automargin: true, gridcolor: "#e8ebef" };
  Plotly.purge(place);
  place.replaceChildren();
  place.style.height = `${height}px`;
  Plotly.newPlot(
    place,
    traces.map((it) => ({ type: "scatter", mode: "markers", hoverinfo: "text", ...it })),
    {
      font: { family: "system-ui, sans-serif", size: 13, color: "#1d2430" },
      margin: { t: 44, r: 24, b: 56, l: 64 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      showlegend: true,
      hovermode: "closest",
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    },
    {
      responsive: true,
      displaylogo: false,
      modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
    },
  );
}
