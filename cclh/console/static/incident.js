// An incident's page: loads the sections that need the snapshot, and the panel of an entity.

import { createCharts, resetZoom } from "./charts.js";
import { delegateEvent, fetchOrThrow, showToast } from "./console.js";

const drawer = document.getElementById("entity");
const pendingUrls = new WeakMap();
let opener;

/** Replaces the content of `container` with the server's HTML at `url`, or with an error state. */
async function loadFragment(container, url) {
  pendingUrls.set(container, url);
  let html, failure;
  try {
    html = await (await fetchOrThrow(url)).text();
  } catch (error) {
    failure = document.getElementById("load-error").content.cloneNode(true);
    failure.querySelector("[data-message]").textContent = error.message;
    failure.querySelector("button").onclick = () => loadFragment(container, url);
  }
  if (pendingUrls.get(container) !== url) return;
  if (failure) return container.replaceChildren(failure);
  container.innerHTML = html;
  createCharts(container);
}

function addCopyButtons() {
  for (const command of document.querySelectorAll(".cause .is-command:not(:has(button))")) {
    const button = Object.assign(document.createElement("button"), { className: "button", textContent: "Copy" });
    button.onclick = async () => {
      await navigator.clipboard.writeText(command.querySelector("pre").textContent);
      showToast("The command is copied.");
    };
    command.append(button);
  }
}

async function loadSections() {
  const sections = document.getElementById("sections");
  if ("loaded" in sections.dataset) createCharts(sections);
  else if (sections.dataset.source) await loadFragment(sections, sections.dataset.source);
  markSelection();
}

const getEntityUrl = name => `${drawer.dataset.source}?${new URLSearchParams({ name })}`;
const getSelectedEntity = () => new URLSearchParams(location.search).get("entity");
const getLinkedEntity = link => new URLSearchParams(link.getAttribute("href")).get("entity");

function markSelection() {
  for (const link of document.querySelectorAll(".system [data-entity]")) {
    link.classList.toggle("is-selected", getLinkedEntity(link) === getSelectedEntity());
  }
}

async function openEntity(name) {
  const content = document.getElementById("entity-content");
  if (!drawer.contains(document.activeElement)) opener = document.activeElement;
  history.replaceState(null, "", `?${new URLSearchParams({ entity: name })}`);
  markSelection();
  content.replaceChildren(drawer.querySelector("template").content.cloneNode(true));
  drawer.show();
  await loadFragment(content, getEntityUrl(name));
  addCopyButtons();
  if (!document.querySelector("dialog:modal")) content.querySelector("h2")?.focus();
}

delegateEvent("click", "[data-entity]", (link, event) => {
  if (event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  openEntity(getLinkedEntity(link));
});
// The first explanation loads the model and analyzes the snapshot, so start that before the click.
let isExplainerRequested = false;
for (const type of ["pointerover", "focusin"]) {
  delegateEvent(type, ".system, .ranking", container => {
    const link = container.querySelector("[data-entity]");
    if (isExplainerRequested || !link) return;
    isExplainerRequested = true;
    fetch(getEntityUrl(getLinkedEntity(link)), { method: "HEAD" }).catch(() => null);
  });
}
delegateEvent("submit", "[data-find-entity]", (form, event) => {
  event.preventDefault();
  openEntity(form.elements.entity.value.trim());
  form.reset();
});
delegateEvent("click", "[data-reset-zoom]", resetZoom);
delegateEvent("replaced", "#summary", addCopyButtons);
delegateEvent("replaced", "#sections", () => {
  drawer.close(); // it explains the previous diagnosis
  resetZoom();
  loadSections();
});

drawer.addEventListener("close", () => {
  history.replaceState(null, "", location.pathname);
  markSelection();
  opener?.focus({ preventScroll: true });
});
document.addEventListener("keydown", event => {
  if (event.key === "Escape" && !document.querySelector("dialog:modal")) drawer.close();
});

addCopyButtons();
loadSections();
if (getSelectedEntity()) openEntity(getSelectedEntity());
