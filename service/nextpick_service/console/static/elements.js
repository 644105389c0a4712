// Pages are built from nodes, so a shop's text can only ever be text.

/** `h("a.button.small", {href}, "text", node, [more])`; false and null children are left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    const { style, ...properties } = children.shift();
    Object.assign(element, properties);
    Object.assign(element.style, style);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const card = (title, note, ...content) =>
  h("section.card", h(".card-head", h("h2", title), note && h(".note", note)), content);

export const field = (label, control) => h("label.field", h("span", label), control);
export const badge = (text, tone = "quiet") => h(`span.badge.${tone}`, text);
export const empty = (text) => h("p.empty", text);

/** `options` maps each value to its label. */
export function select(options, properties = {}) {
  const choices = Object.entries(options).map(([value, label]) => h("option", { value }, label));
  return Object.assign(h("select", choices), properties);
}

/** A heading that starts with ">" is over numbers. */
export function table(headings, rows) {
  const side = (column) => (headings[column].startsWith(">") ? ".number" : "");
  const head = headings.map((text, column) => h(`th${side(column)}`, text.replace(/^>/, "")));
  const body = rows.map((row) =>
    h(
      "tr",
      row.map((cell, column) => h(`td${side(column)}`, cell)),
    ),
  );
  return h(".scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export const bar = (share, tone = "accent") =>
  h(".bar", h(`.${tone}`, { style: { width: `${100 * Math.min(Math.max(share, 0), 1)}%` } }));

export function form(name, onSubmit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    return onSubmit();
  };
  return h(name, { onsubmit }, content);
}

/** A button that asks first, and cannot be pressed again while it works. */
export function action(label, question, work) {
  const onclick = async () => {
    if (!confirm(question)) return;
    button.disabled = true;
    try {
      await work();
    } finally {
      button.disabled = false;
    }
  };
  const button = h("button", { type: "button", onclick }, label);
  return button;
}

export function showProblem(message) {
  Object.assign(document.getElementById("problem"), { textContent: message, hidden: !message });
}

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const digits = (count) => ({ minimumFractionDigits: count, maximumFractionDigits: count });

export const whole = formatter(digits(0));
export const amount = formatter(digits(2));
export const score = formatter(digits(3));
export const percent = formatter({ style: "percent", ...digits(1) });
export const change = formatter({ style: "percent", signDisplay: "exceptZero", ...digits(1) });
export const words = (name) => name.replaceAll("_", " ");
export const when = (seconds) =>
  new Date(seconds * 1000).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
