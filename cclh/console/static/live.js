// Keeps the elements marked `data-live` current: it fetches the page again, and replaces those
// whose HTML changed.

// Guesses. An element is `data-pending` while the user waits for it.
const INTERVAL_MS = 2000;
const PENDING_INTERVAL_MS = 500;
const FOCUSABLE = "a, button, summary, select, input";

const getVersion = element => element.dataset.source ?? element.outerHTML;
const versions = new Map([...document.querySelectorAll("[data-live]")].map(e => [e.id, getVersion(e)]));
let timer, requestCount = 0;

export const parseHtml = text => new DOMParser().parseFromString(text, "text/html");

/** Returns the message of a failed response: that of an error page, or else the whole body. */
export async function readError(response) {
  const page = parseHtml(await response.text());
  return (page.querySelector("[data-error]") ?? page.body).textContent;
}

/** Fetches the current URL and applies the changes. A later call supersedes an earlier one. */
export async function refreshPage() {
  clearTimeout(timer);
  const requestNumber = ++requestCount;
  let response, page;
  try {
    response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
    page = parseHtml(await response.text());
  } catch {
    page = null;
  }
  if (requestNumber !== requestCount) return;
  document.getElementById("offline").hidden = Boolean(page) && response.ok;
  if (page && response.ok) {
    page.querySelectorAll("[data-live]").forEach(replaceIfChanged);
  } else if (page?.querySelector("[data-error]") && response.status < 500) {
    location.reload(); // the incident was deleted, or access to it was revoked
  }
  scheduleRefresh();
}

function scheduleRefresh() {
  if (document.hidden || !versions.size) return;
  const isPending = document.querySelector("[data-pending]");
  timer = setTimeout(refreshPage, isPending ? PENDING_INTERVAL_MS : INTERVAL_MS);
}

function replaceIfChanged(element) {
  const current = document.getElementById(element.id), focused = document.activeElement;
  const version = getVersion(element), hasFocus = current.contains(focused);
  const isEditing = hasFocus && focused.matches("input, select");
  if (version === versions.get(element.id) || isEditing) return;
  versions.set(element.id, version);
  const openIds = [...current.querySelectorAll("details[id][open]")].map(details => details.id);
  const focusIndex = [...current.querySelectorAll(FOCUSABLE)].indexOf(focused);
  current.replaceWith(element);
  for (const id of openIds) document.getElementById(id)?.setAttribute("open", "");
  if (hasFocus) {
    const candidates = [...element.querySelectorAll(FOCUSABLE)];
    const sameLink = candidates.find(item => item.href && item.href === focused.href);
    (sameLink ?? candidates[focusIndex])?.focus({ preventScroll: true });
  }
  element.dispatchEvent(new Event("replaced", { bubbles: true }));
}

document.addEventListener("visibilitychange", () => document.hidden || !versions.size || refreshPage());
scheduleRefresh();
