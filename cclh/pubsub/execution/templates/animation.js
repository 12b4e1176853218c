// Playback controls. An element's data-transitions lists the times at which its state toggles.
const getElement = id => document.getElementById(id);
const slider = getElement("time"), button = getElement("play"), speed = getElement("speed");
const stop = Number(slider.max);
const animatedElements = [...document.querySelectorAll("[data-transitions]")].map(element => ({
  element,
  transitions: element.dataset.transitions.split(" ").filter(Boolean).map(Number),
}));
// At normal speed, a run plays for this long.
const PLAYBACK_SECONDS = 30;
let now = 0, playing = false, previousTimestamp = 0;

function renderTime(time) {
  now = Math.min(time, stop);
  const integerTime = Math.floor(now);
  for (const { element, transitions } of animatedElements) {
    element.classList.toggle("bad", transitions.findLastIndex(time => time <= integerTime) % 2 === 0);
  }
  slider.value = getElement("clock").textContent = integerTime;
  getElement("count").textContent = document.querySelectorAll(".node.bad").length;
}

function setPlaying(shouldPlay) {
  playing = shouldPlay;
  button.textContent = shouldPlay ? "Pause" : "Play";
  if (shouldPlay && now >= stop) renderTime(0);
}

function advanceFrame(timestamp) {
  // A tab in the background gets no frames, and must not skip ahead when it is reactivated.
  const elapsedSeconds = Math.min(timestamp - previousTimestamp, 100) / 1000;
  previousTimestamp = timestamp;
  if (playing) renderTime(now + elapsedSeconds * speed.value * stop / PLAYBACK_SECONDS);
  if (playing && now >= stop) setPlaying(false);
  requestAnimationFrame(advanceFrame);
}

function seekTo(time) {
  setPlaying(false);
  renderTime(Number(time));
}

button.onclick = () => setPlaying(!playing);
slider.oninput = () => seekTo(slider.value);
for (const link of document.querySelectorAll("[data-jump]")) {
  link.onclick = () => seekTo(link.dataset.jump);
}
document.body.classList.add("live");
if (!matchMedia("(prefers-reduced-motion: reduce)").matches) {
  renderTime(Math.max(0, slider.dataset.first - stop / 20));
  setPlaying(true);
} else {
  renderTime(Number(slider.value));
}
requestAnimationFrame(advanceFrame);
