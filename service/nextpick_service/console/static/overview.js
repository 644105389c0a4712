import { api } from "./api.js";
import { amount, card, empty, h, percent, select, table, when, whole } from "./elements.js";
import { evaluationCard, liveCard } from "./models.js";

const [HOUR, DAY] = [3600, 86400];
const PERIODS = { 1: "Last 24 hours", 7: "Last 7 days", 30: "Last 30 days" };
const STRATEGIES = ["personal", "session", "similar", "trending"];
let days = "1";

export async function overview(refresh) {
  const since = Math.floor(Date.now() / 1000) - days * DAY + HOUR;
  const [report, models] = await Promise.all([
    api("GET", `report?since=${since}`),
    api("GET", "models"),
  ]);
  const onchange = (event) => {
    days = event.target.value;
    return refresh();
  };
  const period = select(PERIODS, { value: days, onchange, ariaLabel: "Period" });
  return [
    h(".title", h("h1", "Overview"), period),
    totals(report),
    h(".halves", card("Traffic", legend(), chart(report)), placements(report)),
    h(".halves", liveCard(models), evaluationCard(models)),
  ];
}

function totals({ placements, target }) {
  const sum = (figure) => placements.reduce((total, row) => total + figure(row), 0);
  const lists = sum((row) => row.lists);
  const tiles = {
    "Lists served": whole(lists),
    "Lists with a click": lists ? percent(sum((row) => row.click_rate * row.lists) / lists) : "–",
    [`Conversions (${target})`]: whole(sum((row) => row.conversions)),
    "Revenue from lists": amount(sum((row) => row.revenue)),
  };
  const tile = ([label, value]) => h(".card.tile", h(".note", label), h("strong", value));
  return h(".tiles", Object.entries(tiles).map(tile));
}

const legend = () => STRATEGIES.map((name) => h("span.key", h(`i.${name}`), name));

function chart({ since, until, hours }) {
  if (!hours.length) return empty("No list was served in this period.");
  const step = { 1: HOUR, 7: 6 * HOUR, 30: DAY }[days];
  const columns = Array.from({ length: Math.ceil((until - since) / step) }, () => ({}));
  for (const { hour, lists } of hours) {
    const column = columns[Math.floor((hour - since) / step)];
    for (const name of STRATEGIES) column[name] = (column[name] ?? 0) + (lists[name] ?? 0);
  }
  const total = (column) => Object.values(column).reduce((a, b) => a + b, 0);
  const most = Math.max(...columns.map(total));
  const stack = (column, at) =>
    h(
      ".column",
      { title: `${when(since + at * step)}: ${whole(total(column))} lists` },
      Object.entries(column).map(([name, count]) =>
        h(`.${name}`, { style: { height: `${(100 * count) / most}%` } }),
      ),
    );
  return [
    h(".note", whole(most)),
    h(".chart", { role: "img", ariaLabel: "Lists served over time" }, columns.map(stack)),
    h(".axis.note", h("span", when(since)), h("span", when(until))),
  ];
}

function placements({ placements }) {
  const headings = ["Placement", ">Lists", ">Clicks", ">Click rate", ">Conversions", ">Revenue"];
  const rows = placements.map((row) => [
    row.placement ?? h("span.note", "none given"),
    whole(row.lists),
    whole(row.clicks),
    percent(row.click_rate),
    whole(row.conversions),
    amount(row.revenue),
  ]);
  const hint = "Send a list's recommendation_id with the events that it leads to.";
  return card("By placement", null, rows.length ? table(headings, rows) : empty(hint));
}
