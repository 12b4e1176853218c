// Replaces the report's static plots with uPlot charts that share one cursor and one time range.

// Guesses.
const HEIGHT = 150;
const FONT = "11px system-ui, sans-serif";
const MIN_RANGE_SECONDS = 5;
const CURSOR_STEP_COUNT = 40;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400, 604800];
const MAX_STEP_RATIO = 3.5; // a step longer than this many median steps is a gap in the data

const numberFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const FORMATTERS = {
  number: value => numberFormat.format(value),
  percentage: value => `${numberFormat.format(value * 100)}%`,
  duration: value => Math.abs(value) < 1 && value ? `${numberFormat.format(value * 1000)} ms` : `${numberFormat.format(value)} s`,
};
const formatTime = seconds => new Date(seconds * 1000).toISOString().slice(11, 19);

const charts = new Map(); // by figure
let zoomRange = null;

const resizeObserver = new ResizeObserver(entries => {
  for (const { target, contentRect } of entries) {
    if (contentRect.width) charts.get(target)?.setSize({ width: contentRect.width, height: HEIGHT });
  }
});

/** Creates a chart in each plot of `container`, and destroys the charts that left the page. */
export function createCharts(container) {
  for (const [figure, chart] of charts) {
    if (figure.isConnected) continue;
    chart.destroy();
    resizeObserver.unobserve(figure);
    charts.delete(figure);
  }
  for (const figure of container.querySelectorAll("[data-plot]")) {
    charts.set(figure, createChart(figure, JSON.parse(figure.dataset.plot)));
    resizeObserver.observe(figure);
  }
}

export const resetZoom = () => setZoom(null);

function setZoom(range) {
  zoomRange = range;
  for (const chart of charts.values()) chart.setData(chart.data); // evaluates the ranges again
  document.querySelector("[data-reset-zoom]")?.toggleAttribute("hidden", !range);
}

/** Returns a function that gives the CSS variable `name` as a color that a canvas accepts. */
function createColorReader(figure, name) {
  const probe = figure.appendChild(document.createElement("i"));
  probe.hidden = true;
  probe.style.color = `var(${name})`;
  return () => getComputedStyle(probe).color;
}

function createChart(figure, plot) {
  const [own, pale, soft, rule, wash] = ["--own", "--pale", "--soft", "--rule", "--wash"]
    .map(name => createColorReader(figure, name));
  const format = FORMATTERS[plot.unit], image = figure.querySelector("svg");
  const tooltip = Object.assign(document.createElement("div"), { className: "tooltip", hidden: true });
  const axis = { stroke: soft, font: FONT, ticks: { show: false } };
  const chart = new uPlot({
    width: image.clientWidth || 300,
    height: HEIGHT,
    padding: [12, 12, 0, 0],
    legend: { show: false },
    tzDate: seconds => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    cursor: {
      y: false,
      sync: { key: "incident" },
      drag: { setScale: false },
      bind: { dblclick: () => resetZoom },
      dataIdx: (self, index, _, time) => findNearestIndex(self, plot.lines[index - 1], index, time),
    },
    scales: {
      x: { range: () => zoomRange ?? [plot.start, plot.end] },
      // The axis includes zero, so that noise is not mistaken for a fault.
      y: { range: (_, min, max) => [Math.min(min * 1.1, 0), Math.max(max * 1.1, 0) || 1] },
    },
    axes: [
      { ...axis, size: 24, space: 58, incrs: TICK_SECONDS, grid: { show: false }, values: (_, times) => formatTicks(times) },
      { ...axis, size: 54, space: 32, gap: 4, grid: { stroke: rule, width: 1 }, values: (_, values) => values.map(format) },
    ],
    series: [{}, ...plot.lines.map(line => ({
      stroke: line.isSibling ? pale : own,
      width: line.isSibling ? 1 : 2,
      points: { show: line.times.length < 3, size: 5, fill: own },
    }))],
    hooks: {
      drawClear: [self => drawOnset(self, plot.onset, wash(), soft())],
      setCursor: [self => updateTooltip(self, plot, tooltip)],
      setSelect: [zoomToSelection],
    },
  }, uPlot.join(plot.lines.map(insertGaps)), figure);
  image.remove();
  chart.over.append(tooltip);
  Object.assign(chart.root, { tabIndex: 0, role: "application", ariaLabel: image.ariaLabel });
  chart.root.addEventListener("keydown", event => handleKey(chart, plot, event));
  chart.root.addEventListener("blur", () => moveCursor(chart, -10));
  return chart;
}

function formatTicks(times) {
  return times.map(time => formatTime(time).slice(0, times.some(other => other % 60) ? 8 : 5));
}

/** Returns the times and values of `line`, with a null value in each gap. */
function insertGaps(line) {
  const steps = line.times.slice(1).map((time, index) => time - line.times[index]);
  line.maxStep = MAX_STEP_RATIO * (steps.toSorted((a, b) => a - b)[steps.length >> 1] ?? Infinity);
  const points = line.times.flatMap((time, index) => {
    const gap = steps[index] > line.maxStep ? [[time + steps[index] / 2, null]] : [];
    return [[time, line.values[index]], ...gap];
  });
  return [points.map(([time]) => time), points.map(([, value]) => value)];
}

/** Returns the index of the series' sample nearest to `time`: lines have different sample times. */
function findNearestIndex(chart, line, seriesIndex, time) {
  let nearest = null, minDistance = (line?.maxStep ?? Infinity) / 2;
  chart.data[0].forEach((sampleTime, index) => {
    const distance = Math.abs(sampleTime - time);
    if (chart.data[seriesIndex][index] != null && distance < minDistance) [nearest, minDistance] = [index, distance];
  });
  return nearest;
}

function drawOnset({ ctx, bbox, valToPos }, onset, fill, stroke) {
  const x = valToPos(onset, "x", true), right = bbox.left + bbox.width;
  if (onset === null || !(x <= right)) return;
  const left = Math.max(x, bbox.left);
  ctx.save();
  ctx.fillStyle = fill;
  ctx.fillRect(left, bbox.top, right - left, bbox.height);
  if (x === left) {
    Object.assign(ctx, { strokeStyle: stroke, fillStyle: stroke, lineWidth: devicePixelRatio, textAlign: "center", textBaseline: "bottom" });
    ctx.font = `${10 * devicePixelRatio}px system-ui, sans-serif`;
    ctx.fillText("onset", x, bbox.top - 1);
    ctx.setLineDash([3 * devicePixelRatio]);
    ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
  }
  ctx.restore();
}

function updateTooltip(chart, plot, tooltip) {
  const { left, idxs } = chart.cursor;
  tooltip.hidden = !(left >= 0);
  if (tooltip.hidden) return;
  const createElement = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  tooltip.replaceChildren(createElement("time", formatTime(chart.posToVal(left, "x"))));
  plot.lines.forEach((line, index) => {
    const value = chart.data[index + 1][idxs[index + 1]];
    const row = tooltip.appendChild(document.createElement("p"));
    row.classList.toggle("is-sibling", line.isSibling);
    if (plot.lines.length > 1) row.append(createElement("span", line.name));
    row.append(createElement("b", value == null ? "no data" : FORMATTERS[plot.unit](value)));
  });
  tooltip.classList.toggle("is-right", left < chart.over.clientWidth / 2);
}

function zoomToSelection(chart) {
  const { left, width } = chart.select;
  const range = [chart.posToVal(left, "x"), chart.posToVal(left + width, "x")];
  for (const other of charts.values()) other.setSelect({ width: 0, height: 0 }, false);
  if (range[1] - range[0] >= MIN_RANGE_SECONDS) setZoom(range);
}

function moveCursor(chart, left) {
  const time = chart.posToVal(left, "x");
  for (const other of charts.values()) other.setCursor({ left: left < 0 ? left : other.valToPos(time, "x"), top: 0 });
}

function handleKey(chart, plot, event) {
  const width = chart.over.clientWidth, { min, max } = chart.scales.x;
  const left = chart.cursor.left >= 0 ? chart.cursor.left : width / 2;
  const stepCursor = sign => moveCursor(chart, Math.min(Math.max(left + sign * width / CURSOR_STEP_COUNT, 0), width));
  const scaleRange = factor => {
    const center = chart.posToVal(left, "x");
    const start = Math.max(center - (center - min) * factor, plot.start), end = Math.min(center + (max - center) * factor, plot.end);
    if (end - start >= MIN_RANGE_SECONDS) setZoom(start > plot.start || end < plot.end ? [start, end] : null);
  };
  const action = {
    ArrowLeft: () => stepCursor(-1),
    ArrowRight: () => stepCursor(1),
    "+": () => scaleRange(0.5),
    "-": () => scaleRange(2),
    0: resetZoom,
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

const redrawCharts = () => charts.forEach(chart => chart.redraw(false));
document.addEventListener("themechange", redrawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawCharts);
