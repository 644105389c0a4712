// The key lasts as long as the tab, and travels only in a header.
const KEY = "nextpick-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function api(method, path, body) {
  const response = await fetch(`../${path}`, {
    method,
    headers: { "X-API-Key": sessionStorage.getItem(KEY) ?? "" },
    body: body && JSON.stringify(body),
    cache: "no-store",
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Refusal(response.status, answer.detail ?? response.statusText);
  return answer;
}

/** What is stored under an id, or null. */
export async function lookUp(kind, id, query = "") {
  try {
    return await api("GET", `${kind}/${encodeURIComponent(id)}${query}`);
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}
