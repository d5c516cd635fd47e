"use strict";
// What all parts of the page share. Users' text reaches the page as text only, never as markup.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const state = {
  video: data.videos[0],
  selected: null,
  time: 0,
  from: 0,
  to: data.videos[0].duration,
  threshold: data.threshold,
  filter: "",
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function clock(seconds, tenths = true) {
  const all = Math.round(10 * seconds);
  const pad = (number) => String(Math.floor(number)).padStart(2, "0");
  const minutes = Math.floor(all / 600);
  const start = minutes >= 60 ? `${Math.floor(minutes / 60)}:${pad(minutes % 60)}` : minutes;
  return `${start}:${pad((all % 600) / 10)}${tenths ? `.${all % 10}` : ""}`;
}

const laneName = (segment) => (segment.subject ? `${segment.subject}: ` : "") + segment.label;
const caption = (segment) => laneName(segment) + (segment.modifier ? ` (${segment.modifier})` : "");
const passesFilter = (segment) => caption(segment).toLowerCase().includes(state.filter);
// What has been reviewed stays in view at any threshold.
const passesThreshold = (segment) => segment.verdict || (segment.score ?? 1) >= state.threshold;
const shownIn = (video) => video.segments.filter((s) => passesThreshold(s) && passesFilter(s));

function pictureOf(segment) {
  const picture = state.video.pictures[segment?.picture];
  return picture && `data:image/jpeg;base64,${picture}`;
}

function notify(text) {
  $("notice").textContent = text;
  $("notice").hidden = !text;
}
