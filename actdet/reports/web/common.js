"use strict";
// What all parts of the page share. Users' text reaches the page as text only, never as markup.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const WHOLE_VIDEO = [0, 1e9]; // a span that fits any length
const UNKNOWN = "unknown action"; // what search by name calls any movement

const state = {
  video: data.videos[0],
  selected: null,
  offered: null, // the stretch that the person has been asked to label
  time: 0,
  from: 0,
  to: data.videos[0].duration,
  threshold: data.threshold,
  filter: "",
  subject: "", // of new segments
};

// Numbers and spans. A span is [start, end].

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
// A millisecond is finer than a frame, except from a high-speed camera.
const rounded = (time) => Number(time.toFixed(state.video.frame_s < 0.004 ? 6 : 3));
const spanOf = ({ start, end }) => [start, end];
const lengthOf = (spans) => spans.reduce((sum, [start, end]) => sum + end - start, 0);
const isInstant = ({ start, end }) => start === end;
const overlaps = (segment, [start, end]) =>
  segment.start === start || (segment.start < end && start < segment.end);
const covers = (spans, segment) =>
  spans.some(([start, end]) => start <= segment.start && segment.end <= end);

function without(spans, [from, to]) {
  const parts = spans.flatMap(([start, end]) => [
    [start, Math.min(end, from)],
    [Math.max(start, to), end],
  ]);
  return parts.filter(([start, end]) => start < end);
}

function joined(spans, [from, to]) {
  const touches = ([start, end]) => start <= to && from <= end;
  const edges = [from, to, ...spans.filter(touches).flat()];
  const result = [
    ...spans.filter((span) => !touches(span)),
    [Math.min(...edges), Math.max(...edges)],
  ];
  return result.filter(([start, end]) => start < end).sort((a, b) => a[0] - b[0]);
}

// Text.

const tidy = (text) => text.trim().replace(/\s+/g, " ").normalize("NFC");
const number = new Intl.NumberFormat("en").format;
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const guesses = (count) => counted(count, "guess", "guesses");
const listed = (names, most) =>
  names.slice(0, most).join(", ") +
  (names.length > most ? ` and ${number(names.length - most)} more` : "");
const timesOf = ({ start, end }) =>
  [...new Set([start, end])].map((time) => clock(time, end - start < 0.2 ? 3 : 1)).join(" – ");

function clock(seconds, digits = 1) {
  const shown = Number(seconds.toFixed(digits));
  const minutes = Math.floor(shown / 60);
  const start =
    minutes >= 60
      ? `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}`
      : minutes;
  return `${start}:${(shown % 60).toFixed(digits).padStart(digits ? 3 + digits : 2, "0")}`;
}

// Segments. One without a verdict is a guess of the detector's, or a true segment that it may miss.

const laneName = ({ subject, label }) => (subject ? `${subject}: ` : "") + (label || "(no label)");
const caption = (segment) => laneName(segment) + (segment.modifier ? ` (${segment.modifier})` : "");
const described = (segment) => `${caption(segment)}, ${timesOf(segment)}`;
const identity = (s) => JSON.stringify([s.label, s.start, s.end, s.subject || null, s.modifier]);
const certainty = (segment) => segment.score ?? 1;
const isAccepted = (segment) => segment.verdict === "accepted";
const fileHasUnknown =
  data.is_labels && data.videos.some((video) => video.segments.some((s) => s.label === UNKNOWN));
const isNamed = ({ label }) => Boolean(label) && (fileHasUnknown || label !== UNKNOWN);
const passesFilter = (segment) => caption(segment).toLowerCase().includes(state.filter);
const passesThreshold = (s) => (s.isTrue ? s.mark === "missed" : certainty(s) >= state.threshold);
// What has been reviewed stays in view at any threshold.
const isShown = (segment) => (segment.verdict || passesThreshold(segment)) && passesFilter(segment);
const isUnreviewed = (s) => !s.verdict && !s.isTrue && passesThreshold(s);
// In checked time, the person has already said that there is nothing but their own segments.
const isLeftOut = (s, video) => isUnreviewed(s) && covers(video.checked, s);
const isUndecided = (s, video) => isUnreviewed(s) && !covers(video.checked, s);
const checkedSpans = (video) => without(video.checked, [video.duration, Infinity]);

// To within a frame, because times are rounded.
function isChecked({ checked, duration, frame_s }, [start, end]) {
  return covers(checked, {
    start: start + frame_s / 2,
    end: Math.min(end, duration) - frame_s / 2,
  });
}

const acceptedSegments = () => data.videos.flatMap((video) => video.segments.filter(isAccepted));
const withVerdict = (segments, verdict) => segments.map((segment) => ({ ...segment, verdict }));

function setFilter(text) {
  $("filter").value = text;
  state.filter = text.trim().toLowerCase();
}

// How many guesses are out of sight, for each cause.
function hiddenIn({ segments, repeats }) {
  const hidden = segments.filter((s) => !s.verdict && !s.isTrue && !isShown(s));
  const filtered = hidden.filter(passesThreshold).length;
  return [
    [hidden.length - filtered, "under the threshold"],
    [filtered, "outside the filter"],
    [repeats, "already labelled in checked time"],
  ].filter(([count]) => count);
}

function pictureOf(segment) {
  const picture = state.video.pictures[segment?.picture];
  return picture && `data:image/jpeg;base64,${picture}`;
}

// Elements.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const tableRow = (contents, tag = "td") =>
  element("tr", {}, ...contents.map((content) => element(tag, {}, content)));
// A double click must not act on two segments, nor take back what it has done.
const onSingleClick = (action) => (event) => event.detail < 2 && action();

// The line stays until there is another. All that one key press or click causes is said together.
const sentences = [];
const startNewLine = () => (sentences.length = 0);
for (const type of ["keydown", "pointerdown"]) addEventListener(type, startNewLine, true);

function notify(text) {
  sentences.push(text);
  $("notice").title = $("notice").textContent = sentences.join(" ");
}

// `choices` maps the text of each button to its action. If `hasDefault`, Space picks the last one.
function showDialog(title, parts, choices, hasDefault = true) {
  const buttons = Object.entries(choices).map(([text, action]) => {
    const onclick = onSingleClick(() => {
      $("dialog").close();
      action?.();
    });
    return element("button", { onclick }, text);
  });
  buttons.at(-1).autofocus = hasDefault;
  $("dialog").close();
  $("dialog").replaceChildren(
    element("h2", { tabIndex: -1, autofocus: !hasDefault }, title),
    element(
      "div",
      { className: "content" },
      ...parts.map((p) => (typeof p === "string" ? element("p", {}, p) : p)),
    ),
    element("div", { className: "choices" }, ...buttons),
  );
  $("dialog").showModal();
}
