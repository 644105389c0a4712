import { api } from "./api.js";
import {
  action,
  amount,
  badge,
  bar,
  card,
  empty,
  h,
  score,
  table,
  when,
  whole,
  words,
} from "./elements.js";

const NO_MODEL = "No model is live, so every list is trending. “nextpick train” makes one.";
const ROW_NAMES = new Map([
  ["model", "this model"],
  ["live", "the version before"],
]);

const liveOf = ({ versions, live }) => versions.find(({ version }) => version === live);

export async function models(refresh) {
  const state = await api("GET", "models");
  const change = (path, body) => () => api("POST", path, body).then(refresh);
  const row = ({ version, created_at, bytes, about }) => [
    h("code", version),
    when(created_at),
    `${amount(bytes / 1e6)} MB`,
    about.evaluation?.rows?.model ? score(about.evaluation.rows.model.ndcg) : "–",
    gate(about.gate),
    version === state.live
      ? badge("live", "good")
      : action("Promote", `Make ${version} live?`, change("models/promote", { version })),
  ];
  const headings = ["Version", "Trained", ">Size", ">NDCG@10", "Release gate", ">State"];
  const question = "Go back to the version that was live before?";
  const versions = state.versions.length
    ? table(headings, state.versions.map(row))
    : empty(NO_MODEL);
  return [
    h(
      ".title",
      h("h1", "Models"),
      state.live && action("Roll back", question, change("models/rollback")),
    ),
    h(".halves", liveCard(state), evaluationCard(state)),
    card("Versions", "newest first", versions),
  ];
}

function gate(verdict) {
  if (!verdict) return "–";
  const mark = verdict.passed ? badge("passed", "good") : badge("held", "warning");
  return [mark, " ", h("span.note", (verdict.reasons ?? []).join("; "))];
}

export function liveCard(state) {
  const [live, last] = [liveOf(state), state.last_training];
  if (!live)
    return card(
      "Live model",
      null,
      empty(state.live ? `${state.live} is damaged or gone.` : NO_MODEL),
    );
  const { log, target } = live.about;
  const facts = {
    Version: h("code", live.version),
    Trained: when(live.created_at),
    Target: target,
    "Learned from":
      log &&
      `${whole(log.events)} events, ${whole(log.visitors)} visitors, ${whole(log.products)} products`,
    "Release gate": gate(live.about.gate),
    "Last training": last && `${last.result}, ${when(last.finished_at)}`,
  };
  const lines = Object.entries(facts).map(
    ([name, value]) => value && [h("dt", name), h("dd", value)],
  );
  const loading = badge(`this worker still serves ${state.serving ?? "no model"}`, "warning");
  return card(
    "Live model",
    state.serving === state.live ? badge("serving", "good") : loading,
    h("dl", lines),
  );
}

export function evaluationCard(state) {
  const evaluation = liveOf(state)?.about.evaluation;
  const rows = Object.entries(evaluation?.rows ?? {});
  if (!rows.length) return card("Evaluation", null, empty("There is none for the live model."));
  const best = Math.max(...rows.map(([, figures]) => figures.ndcg));
  const row = ([name, { ndcg, hit_rate }]) => [
    ROW_NAMES.get(name) ?? words(name),
    bar(ndcg / best || 0, name === "model" ? "accent" : "muted"),
    score(ndcg),
    score(hit_rate),
  ];
  rows.sort(([, a], [, b]) => b.ndcg - a.ndcg);
  const figures = table(["Ranked by", "", ">NDCG@10", ">Hit rate@10"], rows.map(row));
  return card("Evaluation", `on ${whole(evaluation.lists)} held-out lists`, figures);
}
