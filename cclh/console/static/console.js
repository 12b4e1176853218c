// What every page does: themes, dialogs, forms, downloads, filters and keyboard shortcuts.

import { readError, refreshPage } from "./live.js";

// Guesses.
const TOAST_MS = 5000;
const SEARCH_DELAY_MS = 120;
const PREFETCH_DELAY_MS = 300;
let toastTimer, searchTimer;

/** Calls `handler(element, event)` for each `type` event inside an element that matches `selector`. */
export function delegateEvent(type, selector, handler) {
  document.addEventListener(type, event => {
    const element = event.target.closest?.(selector);
    if (element) handler(element, event);
  });
}

export function showToast(message, isError = false) {
  const toast = document.getElementById("toast");
  toast.textContent = message;
  toast.classList.toggle("is-error", isError);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MS * (isError ? 3 : 1));
}

/** Fetches `url`. Throws an Error with a message for the user unless the response is a success. */
export async function fetchOrThrow(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The console is not responding.");
  });
  if (!response.ok) throw new Error(await readError(response));
  return response;
}

/** Runs `action` while `control` shows a spinner, and passes an error's message to `showError`. */
async function runAction(control, action, showError = message => showToast(message, true)) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  await action().catch(error => showError(error.message));
  control.ariaBusy = null;
}

delegateEvent("click", "[data-theme-toggle]", () => {
  const style = document.documentElement.style;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || systemTheme) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", style.colorScheme);
  document.dispatchEvent(new Event("themechange"));
});

delegateEvent("click", "[data-open]", button => {
  const dialog = document.getElementById(button.dataset.open);
  if (button.dataset.culprit) dialog.querySelector("[name=culprit]").value = button.dataset.culprit;
  dialog.querySelector(".form-error")?.setAttribute("hidden", "");
  dialog.showModal();
});
delegateEvent("click", "[data-close]", button => button.closest("dialog").close());

delegateEvent("submit", "form[method=post]", (form, event) => {
  event.preventDefault();
  const errorElement = form.querySelector(".form-error");
  const showError = message => Object.assign(errorElement, { textContent: message, hidden: false });
  const submitForm = async () => {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetchOrThrow(form.action, { method: "POST", body });
    if (new URL(response.url).pathname !== location.pathname) return location.assign(response.url);
    form.closest("dialog")?.close();
    await refreshPage();
    showToast(form.dataset.done);
  };
  runAction(form.querySelector("button:not([type=button])"), submitForm, errorElement ? showError : undefined);
});

// A plain link would leave the page if the download failed.
delegateEvent("click", "[data-download]", (link, event) => {
  event.preventDefault();
  runAction(link, async () => {
    const response = await fetchOrThrow(link.href);
    const download = response.headers.get("Content-Disposition").split('"')[1];
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download }).click();
    URL.revokeObjectURL(href);
  });
});

function applyFilters(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  refreshPage();
}

delegateEvent("input", "[data-filters]", form => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(applyFilters, SEARCH_DELAY_MS, form);
});

// Makes the server load the snapshot of the incident that the user is likely to open next.
const prefetchedUrls = new Set();
let isPrefetching = false;

async function prefetchSections(row) {
  const url = row?.dataset.prefetch;
  if (!url || isPrefetching || prefetchedUrls.has(url)) return;
  prefetchedUrls.add(url);
  isPrefetching = true;
  await fetch(url, { method: "HEAD" }).catch(() => null);
  isPrefetching = false;
}

for (const type of ["pointerover", "focusin"]) {
  delegateEvent(type, "[data-prefetch]", row => {
    setTimeout(() => row.matches(":hover, :focus") && prefetchSections(row), PREFETCH_DELAY_MS);
  });
}
prefetchSections(document.querySelector("[data-prefetch]"));

function moveRowFocus(step) {
  const rows = [...document.querySelectorAll("a.row")];
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
}

const SHORTCUTS = {
  "/": () => document.querySelector("[data-search]")?.focus(),
  "?": () => document.getElementById("shortcuts").showModal(),
  j: () => moveRowFocus(1),
  k: () => moveRowFocus(-1),
};

document.addEventListener("keydown", event => {
  const isModified = event.ctrlKey || event.metaKey || event.altKey;
  if (isModified || event.target.closest("input, select, dialog:modal")) return;
  if (Object.hasOwn(SHORTCUTS, event.key)) {
    event.preventDefault();
    SHORTCUTS[event.key]();
  }
});
