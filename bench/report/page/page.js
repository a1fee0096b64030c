// Fills the menus, and draws what they choose. The address keeps the choices, so it can be shared.

const machines = JSON.parse(document.getElementById("data").textContent);
const choices = new URLSearchParams(location.hash.slice(1));

/** Calls `show` with the chosen item, now and at each change; with undefined if there is none. */
function menu(id, items, nameOf, show) {
  const select = document.getElementById(id);
  select.replaceChildren(...items.map((it) => element("option", nameOf(it))));
  select.parentElement.hidden = items.length === 0;
  select.selectedIndex = Math.max(0, items.map(nameOf).indexOf(choices.get(id)));
  select.onchange = () => {
    choices.set(id, nameOf(items[select.selectedIndex]));
    history.replaceState(null, "", `#${choices}`);
    show(items[select.selectedIndex]);
  };
  show(items[select.selectedIndex]);
}

function showHistory(machine) {
  const regressions = machine.history
    .flatMap((line) => line.points.filter(isRegression).map((point) => ({ ...point, line })))
    .toSorted((a, b) => b.commit - a.commit);
  const charts = distinct([...regressions.map((it) => it.line), ...machine.history].map((it) => it.chart));
  menu("benchmark", charts, String, (chart) => drawHistory(machine, chart));
  table(
    "regressions",
    ["benchmark", "commit", "time", "slower by", "margin of noise"],
    regressions.map(({ line, commit, seconds, change }) => [
      line.name,
      machine.commits[commit],
      duration(seconds),
      percent(change.ratio - 1),
      percent(change.margin),
    ]),
  );
}

function showMachine(machine) {
  const { files, commits, latest } = machine;
  const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
  document.getElementById("overview").textContent =
    `${count(files, "file")} from ${count(commits.length, "commit")}, up to ${commits.at(-1)}.`;
  const ours = contendersIn(latest.filter((it) => it.ours && it.heat)).toSorted();
  menu("ours", ours, String, (contender) => drawSpeed(machine, contender));
  menu("survey", machine.surveys, (it) => it.name, drawSurvey);
  const workloads = distinct(withError(machine).map(workloadOf));
  menu("workload", workloads, String, (workload) => drawError(machine, workload));
  const dtypes = distinct(latest.filter((it) => it.kernels.length > 0).map(dtypeOf));
  menu("dtype", dtypes, String, (dtype) => drawRoofline(machine, dtype));
  drawStarts(machine);
  const landscapes = latest
    .flatMap(({ name, landscapes }) => landscapes.map((it) => ({ ...it, name })))
    .toSorted((a, b) => b.seconds.length - a.seconds.length);
  menu("kernel", landscapes, (it) => `${it.name}: ${it.kernel}`, drawTuning);
  showHistory(machine);
  const untimed = machine.untimed.map((it) => [it.name, it.status, it.reason]);
  table("untimed", ["benchmark", "status", "reason"], untimed);
}

menu("hardware", machines, (it) => it.hardware, showMachine);
