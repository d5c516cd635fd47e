// Connects the parts: the three views and the controls.

const THRESHOLD_KEY = `actdet threshold ${data.videos[0].key} ${data.key}`;
const ORDER_KEY = `actdet order ${data.videos[0].key} ${data.key}`;
const SUBJECT_KEY = `actdet subject ${data.videos[0].key}`;

function refresh() {
  ($("watch").hidden ? data.videos : [state.video]).forEach(marks.update);
  // No key may act on a segment that cannot be seen.
  const selected = state.selected && edits.current(state.selected.id);
  state.selected = selected && isShown(selected) ? selected : null;
  $("threshold-value").value = state.threshold.toFixed(2);
  if (!$("index").hidden) index.show();
  if (!$("scores").hidden) charts.show();
  offers.show();
  player.showRegions();
  lanes.arrange();
  list.arrange();
  editor.show();
  bouts.show();
}

function refreshAfterEdit() {
  ethogram.update();
  saving.showStatus();
  refresh();
}

function select(segment, seeks = true) {
  editor.store();
  if (segment && seeks) bouts.endAll(); // or they would reach to wherever it lies
  state.selected = segment ?? null;
  refresh();
  if (!state.selected) return;
  if (seeks) player.seek(state.selected.start);
  lanes.scrollTo(state.selected);
  list.reveal(state.selected);
}

function setSubject(typed) {
  const before = state.subject;
  state.subject = $("subject").value = ethogram.subjectFor(typed);
  if (state.subject !== before)
    notify(`New segments have ${state.subject ? `the subject ${state.subject}` : "no subject"}.`);
  storage.set(SUBJECT_KEY, state.subject);
  refreshAfterEdit();
}

function addLabel() {
  const typed = $("new-label").value;
  $("new-label").value = "";
  const label = ethogram.add(typed);
  if (label) lanes.scrollTo({ label, subject: state.subject });
}

function loadVideo(video) {
  Object.assign(state, { video, selected: null, offered: null, time: 0 });
  // A segment belongs to a region by its subject.
  if (video.subjects.length && !video.subjects.includes(state.subject)) {
    state.subject = $("subject").value = video.subjects[0];
  }
  player.open();
  lanes.open();
}

function route() {
  const [wanted, start] = location.hash.slice(1).split("@");
  const isBatch = data.videos.length > 1;
  const video = /^\d+$/.test(wanted) ? data.videos[wanted] : null;
  const view =
    wanted === "scores" && data.scores ? "scores" : video || !isBatch ? "watch" : "index";
  const isOtherVideo = video && video !== state.video;
  if (isOtherVideo || view !== "watch") {
    review.finish();
    player.pause();
  }
  for (const [id, link] of [
    ["index", "to-index"],
    ["watch", "to-video"],
    ["scores", "to-scores"],
  ]) {
    $(id).hidden = id !== view;
    $(link).ariaCurrent = id === view ? "page" : null;
  }
  if (isOtherVideo) loadVideo(video);
  offers.enter(parseFloat(start));
  Object.assign($("to-video"), {
    href: `#${data.videos.indexOf(state.video)}`,
    textContent: state.video.id,
  });
  document.title = `${isBatch && view !== "watch" ? `${data.videos.length} videos` : state.video.id} · actdet`;
  refresh();
}

function goTo(place) {
  location.hash = place;
  route();
}

const openVideo = (video) => goTo(data.videos.indexOf(video));

function loadEdits() {
  edits.load();
  refreshAfterEdit();
}

$("threshold").oninput = ({ target }) => {
  state.threshold = target.valueAsNumber;
  storage.set(THRESHOLD_KEY, state.threshold);
  refresh();
};
$("filter").oninput = ({ target }) => {
  setFilter(target.value);
  refresh();
};
$("pan").oninput = ({ target }) => {
  const length = state.to - state.from;
  lanes.show(target.valueAsNumber * (state.video.duration - length), length);
};
$("order").onchange = ({ target }) => {
  storage.set(ORDER_KEY, target.value);
  refresh();
};
// While the video plays, a key is meant for a bout and not for a field.
for (const id of ["new-label", "subject", "filter"]) $(id).onfocus = player.pause;
$("new-label").onblur = () => $("new-label").value && document.hasFocus() && addLabel();
$("subject").onblur = ({ target }) => setSubject(target.value);
// After a drag or a choice, the arrow keys belong to the video again.
for (const id of ["threshold", "pan"]) $(id).onpointerup = () => setTimeout(() => $(id).blur());
for (const id of ["order", "speed"]) $(id).addEventListener("change", () => $(id).blur());

for (const [id, action] of Object.entries({
  accept: () => review.judge("accepted"),
  reject: () => review.judge("rejected"),
  delete: review.remove,
  add: review.addHere,
  "accept-all": review.acceptAll,
  check: offers.check,
  uncheck: () => checking.uncheck(state.video, WHOLE_VIDEO),
  next: offers.next,
  skip: offers.next,
  "close-offer": offers.close,
  "show-keys": commands.showKeys,
  save: saving.preview,
})) {
  $(id).onclick = onSingleClick(action);
}
$("undo").onclick = undoing.undo;
$("redo").onclick = undoing.redo;
$("zoom-in").onclick = () => lanes.zoom(0.5);
$("zoom-out").onclick = () => lanes.zoom(2);
$("zoom-all").onclick = () => lanes.show(0, Infinity);

const hasScores = data.videos.some((video) => video.segments.some((segment) => "score" in segment));
$("detector").textContent = data.detector;
$("to-index").hidden = data.videos.length < 2;
$("to-scores").hidden = !data.scores;
$("threshold-box").hidden = !hasScores;
for (const option of [...$("order").options]) {
  if (option.value === "errors" ? !data.tiou : option.value !== "time" && !hasScores) {
    option.remove();
  }
}

// Stored edits must not be read before this event: see page.html.
addEventListener("load", () => {
  $("threshold").value = state.threshold = storage.get(THRESHOLD_KEY) ?? data.threshold;
  $("subject").value = state.subject = storage.get(SUBJECT_KEY) ?? "";
  $("order").value = storage.get(ORDER_KEY);
  if (!$("order").value) $("order").selectedIndex = 0;
  data.videos.forEach(edits.prepare);
  ethogram.open();
  edits.load();
  loadVideo(state.video);
  refreshAfterEdit();
  saving.oddities().forEach(notify);
  if (edits.lastSaid()) notify(`Last edit: ${edits.lastSaid()}.`);
  route();
  document.body.inert = false;
  new ResizeObserver(lanes.redraw).observe($("scroller"));
  addEventListener("keydown", commands.onKey, true);
  addEventListener("hashchange", route);
  // Loading may store settings, so two tabs that loaded on every change could never stop.
  addEventListener("storage", ({ key }) =>
    key === null || edits.isKey(key) ? loadEdits() : saving.showStatus(),
  );
  // A page that the browser has kept for its Back button has missed other tabs' edits.
  addEventListener("pageshow", ({ persisted }) => persisted && loadEdits());
});
