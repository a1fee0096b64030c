// One function for each chart. `machine` is what report/views.py gives for one kind of hardware.

const contendersIn = (benchmarks) => distinct(benchmarks.map((it) => it.contender));
const dtypeOf = (benchmark) => (benchmark.heat ? benchmark.heat.split("/").at(-1) : "float32");
const isRegression = (point) => point.change?.verdict === "regression";

/** Spreads the marks of one row a little, so that equal ones stay visible. */
const nudge = (index, count) => (count > 1 ? (index / (count - 1) - 0.5) * 0.45 : 0);

const geometricMean = (values) =>
  Math.exp(values.reduce((sum, it) => sum + Math.log(it), 0) / values.length);

function drawLeads(id, traces, rows, title) {
  draw(id, traces, {
    height: 120 + 30 * rows.length,
    xaxis: logAxis(title, [1, ...traces.flatMap((it) => it.x)], "x"),
    yaxis: rowsAxis(rows),
    shapes: [...stripes(rows), { type: "line", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1 }],
  });
}

function drawSpeed(machine, contender) {
  const raced = machine.latest.filter((it) => it.heat);
  const ours = new Map(raced.filter((it) => it.contender === contender).map((it) => [it.heat, it]));
  const peers = raced.filter((it) => !it.ours && ours.has(it.heat));
  if (peers.length === 0) return say("speed", "No race has both Tilestitch and a peer.");
  const heats = distinct(peers.map((it) => it.heat));
  const lead = (peer) => peer.seconds / ours.get(peer.heat).seconds;
  const timeOf = (it) => `${it.contender}: ${duration(it.seconds)} ${it.label}`;
  const traces = contendersIn(peers).map((name, index, all) => {
    const rows = peers.filter((it) => it.contender === name);
    const mean = geometricMean(rows.map(lead));
    return {
      name: plain(`${name} (geometric mean ${mean.toFixed(2)}x)`),
      x: rows.map(lead),
      y: rows.map((it) => heats.indexOf(it.heat) + nudge(index, all.length)),
      hovertext: rows.map((it) =>
        tooltip(`${it.heat} at ${it.commit}`, timeOf(it), timeOf(ours.get(it.heat))),
      ),
      marker: { color: colourOf(name), size: 10 },
    };
  });
  drawLeads("speed", traces, heats, "times as fast as the peer");
}

function drawSurvey(survey) {
  if (!survey) return say("spread", "No survey was taken.");
  const { problems } = survey;
  const families = distinct(problems.map((it) => it.family));
  const timesOf = (it) => Object.entries({ ...it.seconds, floor: it.floor_seconds });
  const traces = distinct(problems.map((it) => it.dtype)).toSorted().map((dtype, index, all) => {
    const own = problems.filter((it) => it.dtype === dtype);
    const mean = geometricMean(own.map((it) => it.lead));
    return {
      name: plain(`${dtype} (geometric mean ${mean.toFixed(2)}x)`),
      x: own.map((it) => it.lead),
      y: own.map((it) => families.indexOf(it.family) + nudge(index, all.length)),
      hovertext: own.map((it) =>
        tooltip(it.name, it.text, ...timesOf(it).map(([name, time]) => `${name}: ${duration(time)}`)),
      ),
      marker: { color: PALETTE[index % PALETTE.length], size: 8, opacity: 0.7 },
    };
  });
  drawLeads("spread", traces, families, "times as fast as the faster peer");
}

const workloadOf = (benchmark) => benchmark.heat.split("/")[0];
const withError = (machine) => machine.latest.filter((it) => it.heat && it.relative_error > 0);

function drawError(machine, workload) {
  const raced = withError(machine).filter((it) => workloadOf(it) === workload);
  if (raced.length === 0) return say("error", "No race has measured an error.");
  const traces = contendersIn(raced).map((name) => {
    const own = raced.filter((it) => it.contender === name);
    return {
      name: plain(name),
      mode: "markers+text",
      x: own.map((it) => it.relative_error),
      y: own.map((it) => 1 / it.seconds),
      text: own.map((it) => plain(dtypeOf(it))),
      textposition: "top center",
      hovertext: own.map((it) =>
        tooltip(it.name, duration(it.seconds), `error ${it.relative_error.toPrecision(2)}`),
      ),
      marker: { color: colourOf(name), size: 10 },
    };
  });
  draw("error", traces, {
    height: 420,
    xaxis: { type: "log", title: { text: "relative error" }, exponentformat: "power" },
    yaxis: { title: { text: "calls a second" }, rangemode: "tozero" },
  });
}

function kernelsOf(machine, dtype) {
  return machine.latest
    .filter((it) => dtypeOf(it) === dtype)
    .flatMap((benchmark) => benchmark.kernels.map((it) => ({ ...it, benchmark })))
    .filter((it) => it.seconds > 0 && it.bytes > 0);
}

function drawUnderRoof(id, kernels, { x, y, xTitle, yUnit, roof }) {
  const traces = contendersIn(kernels.map((it) => it.benchmark)).map((name) => {
    const own = kernels.filter((it) => it.benchmark.contender === name);
    const rate = (it) => `${rounded(y(it))} ${yUnit} for ${duration(it.seconds)}`;
    return {
      name: plain(name || "suite"),
      x: own.map(x),
      y: own.map(y),
      hovertext: own.map((it) => tooltip(it.benchmark.name, it.name, rate(it))),
      marker: { color: name ? colourOf(name) : PALETTE[2], size: 8, opacity: 0.7 },
    };
  });
  const xaxis = logAxis(xTitle, [...kernels.map(x), ...(roof?.corners ?? [])]);
  if (roof) {
    const along = [10 ** xaxis.range[0], ...roof.corners, 10 ** xaxis.range[1]];
    const line = { color: "#1d2430", width: 2 };
    const name = plain(roof.name);
    traces.push({ name, mode: "lines", x: along, y: along.map(roof.at), line, hoverinfo: "skip" });
  }
  draw(id, traces, { height: 420, xaxis, yaxis: logAxis(yUnit, traces.flatMap((it) => it.y)) });
}

function drawRoofline(machine, dtype) {
  const kernels = kernelsOf(machine, dtype);
  const bandwidth = machine.bandwidth / 1e9;
  const peak = new Map(machine.peaks).get(dtype) / 1e9 || Infinity;
  const hasPeak = Number.isFinite(peak);
  const computing = kernels.filter((it) => it.flops > 0);
  const moving = kernels.filter((it) => it.flops === 0);
  if (computing.length === 0) say("roofline", "No product or attention was profiled.");
  else
    drawUnderRoof("roofline", computing, {
      x: (it) => it.flops / it.bytes,
      y: (it) => it.flops / it.seconds / 1e9,
      xTitle: "operations for each byte",
      yUnit: "GFLOP/s",
      roof: bandwidth ? {
        name: hasPeak ? `${rounded(peak)} GFLOP/s` : "bandwidth; the peak is unknown",
        corners: hasPeak ? [peak / bandwidth] : [],
        at: (intensity) => Math.min(peak, intensity * bandwidth),
      } : null,
    });
  if (moving.length === 0) say("bandwidth", "No other kernel was profiled.");
  else
    drawUnderRoof("bandwidth", moving, {
      x: (it) => it.bytes / 1e6,
      y: (it) => it.bytes / it.seconds / 1e9,
      xTitle: "MB moved",
      yUnit: "GB/s",
      roof: bandwidth ? { name: `${rounded(bandwidth)} GB/s`, corners: [], at: () => bandwidth } : null,
    });
}

function drawStarts(machine) {
  const starts = [
    ...machine.firstUse.map(([contender, cold, warm]) => ({ heat: "first use", contender, cold, warm })),
    ...machine.latest.map((it) => ({ ...it, cold: it.cold_seconds, warm: it.warm_seconds })),
  ].filter((it) => it.contender !== "eager" && it.cold > 0);
  if (starts.length === 0) return say("starts", "No start was recorded.");
  const heats = distinct(starts.map((it) => it.heat));
  const contenders = contendersIn(starts);
  const traces = contenders.map((name, index) => {
    // Each start is a line from its cold time to its warm one, and a gap parts it from the next.
    const marks = starts
      .filter((it) => it.contender === name)
      .flatMap((it) => ["cold", "warm", "gap"].map((kind) => ({ ...it, kind, time: it[kind] || null })));
    return {
      name: plain(name),
      mode: "lines+markers",
      x: marks.map((it) => it.time),
      y: marks.map((it) => heats.indexOf(it.heat) + 1.4 * nudge(index, contenders.length)),
      hovertext: marks.map((it) => tooltip(it.heat, `${name}, ${it.kind}: ${duration(it.time ?? 0)}`)),
      line: { color: colourOf(name), width: 1 },
      marker: {
        color: marks.map((it) => (it.kind === "warm" ? "white" : colourOf(name))),
        line: { color: colourOf(name), width: 1.5 },
        size: 8,
      },
    };
  });
  draw("starts", traces, {
    height: 120 + (14 + 7 * contenders.length) * heats.length,
    xaxis: logAxis("seconds", traces.flatMap((it) => it.x)),
    yaxis: rowsAxis(heats),
    shapes: stripes(heats),
  });
}

function drawTuning(landscape) {
  if (!landscape) return say("tuning", "No kernel was tuned.");
  const configs = landscape.seconds.toSorted((a, b) => (a[1] ?? Infinity) - (b[1] ?? Infinity));
  const tileOf = (config) => config.split(",")[0];
  const tiles = distinct(configs.map(([config]) => tileOf(config)));
  const unit = unitFor(configs[0]?.[1] ?? 1);
  const note = ([config, seconds]) =>
    seconds === null ? "rejected" : duration(seconds) + (config === landscape.best ? ", chosen" : "");
  const bars = {
    type: "bar",
    orientation: "h",
    x: configs.map(([, seconds]) => seconds / unit.size),
    y: configs.map((_, i) => i),
    text: configs.map(note),
    textposition: "outside",
    cliponaxis: false,
    hovertext: configs.map((it) => tooltip(it[0], note(it))),
    marker: { color: configs.map(([it]) => PALETTE[tiles.indexOf(tileOf(it)) % PALETTE.length]) },
  };
  draw("tuning", [bars], {
    height: 90 + 22 * configs.length,
    showlegend: false,
    margin: { t: 16, r: 110, b: 56, l: 64 },
    xaxis: { title: { text: `${unit.name} for a launch` }, rangemode: "tozero" },
    yaxis: rowsAxis(configs.map(([config]) => config)),
  });
}

function drawHistory(machine, chart) {
  const lines = machine.history.filter((it) => it.chart === chart);
  if (lines.length === 0) return say("history", "Nothing was timed.");
  const points = lines.flatMap((it) => it.points);
  const unit = unitFor(Math.min(...points.map((it) => it.seconds)));
  const describe = ({ commit, seconds, noise, change }) =>
    tooltip(
      `${machine.commits[commit]}: ${duration(seconds)}`,
      noise !== null && `noise ${percent(noise)}`,
      change && `${change.ratio.toFixed(2)} times the last: ${change.verdict}`,
    );
  const placed = (some) => ({
    x: some.map((it) => it.commit),
    y: some.map((it) => it.seconds / unit.size),
    hovertext: some.map(describe),
  });
  const traces = lines.map((line) => ({
    ...placed(line.points),
    name: plain(line.contender || line.name),
    mode: "lines+markers",
    line: { color: colourOf(line.contender) },
    error_y: { array: line.points.map((it) => (it.noise * it.seconds) / unit.size), thickness: 1 },
  }));
  const marker = { symbol: "x", size: 14, color: RED };
  if (points.some(isRegression))
    traces.push({ ...placed(points.filter(isRegression)), name: "regression", marker });
  // A long history names only some commits. The tooltips have them all.
  const stride = Math.ceil(machine.commits.length / 24);
  const names = machine.commits.map((it, i) => (i % stride === 0 ? it : ""));
  draw("history", traces, {
    height: 380,
    xaxis: { ...namedAxis(names), range: [-0.5, names.length - 0.5], showgrid: false },
    yaxis: { title: { text: unit.name }, rangemode: "tozero" },
  });
}
