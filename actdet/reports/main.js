// Connects the parts: the three views, the controls and the keys.

function refresh() {
  $("threshold-value").value = state.threshold.toFixed(2);
  if (!$("index").hidden) charts.index();
  lanes.arrange();
  list.arrange();
  $("include").checked = state.video.included;
  $("accept").disabled = $("reject").disabled = !state.selected;
}

function select(segment, seeks = true) {
  state.selected = segment ?? null;
  $("name").value = segment?.label ?? "";
  refresh();
  if (!segment) return;
  if (seeks) player.seek(segment.start);
  if (seeks) lanes.reveal(segment);
  list.reveal(segment);
}

function judge(verdict) {
  if (!state.selected) return;
  review.change(state.selected, { verdict });
  select(list.neighbour(1));
}

// `train` refuses labels that differ only in case, so a known spelling is taken.
const labels = new Map();

function typedLabel() {
  const typed = $("name").value.trim().replace(/\s+/g, " ").normalize("NFC");
  if (typed && !labels.has(typed.toLowerCase())) {
    labels.set(typed.toLowerCase(), typed);
    $("names").append(element("option", { value: typed }));
  }
  return labels.get(typed.toLowerCase());
}

function rename() {
  const label = typedLabel();
  if (!state.selected || !label || label === state.selected.label) return;
  review.change(state.selected, { label });
  select(state.selected, false);
}

function editName() {
  $("name").focus();
  $("name").select();
}

function addSegment() {
  const start = Math.max(Math.min(state.time, state.video.duration - 0.5), 0);
  const end = Math.min(start + 2, state.video.duration);
  select(review.add({ label: typedLabel() ?? "new", start, end }));
  editName();
}

function moveBoundary(name) {
  const moved = { ...state.selected, [name]: state.time };
  if (!(moved.start < moved.end)) return;
  review.change(state.selected, { [name]: state.time });
  refresh();
}

function route() {
  const wanted = location.hash.slice(1);
  const isBatch = data.videos.length > 1, video = /^\d+$/.test(wanted) ? data.videos[wanted] : null;
  const view = wanted === "scores" && data.scores ? "scores" : video || !isBatch ? "watch" : "index";
  for (const [id, link] of [["index", "to-index"], ["watch", "to-video"], ["scores", "to-scores"]]) {
    $(id).hidden = id !== view;
    $(link).ariaCurrent = id === view ? "page" : null;
  }
  player.pause();
  if (video && video !== state.video) {
    Object.assign(state, { video, selected: null, time: 0 });
    player.open();
    lanes.show(0, Infinity);
  }
  Object.assign($("to-video"), { href: `#${data.videos.indexOf(state.video)}`, textContent: state.video.id });
  document.title = `${isBatch && view !== "watch" ? `${data.videos.length} videos` : state.video.id} · actdet`;
  select(state.selected, false);
}

const KEYS = new Map(Object.entries({
  arrowdown: () => select(list.neighbour(1)),
  arrowup: () => select(list.neighbour(-1)),
  arrowright: () => player.seek(state.time + 0.2),
  arrowleft: () => player.seek(state.time - 0.2),
  " ": player.toggle,
  a: () => judge("accepted"),
  r: () => judge("rejected"),
  e: editName,
  n: addSegment,
  u: () => select(review.undo()),
  "[": () => moveBoundary("start"),
  "]": () => moveBoundary("end"),
  "+": () => lanes.zoom(0.5),
  "=": () => lanes.zoom(0.5),
  "-": () => lanes.zoom(2),
}));

addEventListener("keydown", (event) => {
  const action = KEYS.get(event.key.toLowerCase()), { target } = event;
  if (target.matches("#name, #filter")) {
    if (event.isComposing) return;
    if (event.key === "Enter" && target.id === "name") rename();
    if (event.key === "Enter" || event.key === "Escape") target.blur();
    return;
  }
  const isForControl = target.matches("[type=range]") && /left|right/i.test(event.key);
  // AltGr, which many keyboards need for brackets, counts as Ctrl and Alt together.
  if (!action || isForControl || $("watch").hidden || event.metaKey || (event.ctrlKey && !event.altKey)) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}, true);

$("threshold").value = state.threshold;
$("threshold").oninput = ({ target }) => {
  state.threshold = target.valueAsNumber;
  refresh();
};
$("filter").oninput = ({ target }) => {
  state.filter = target.value.trim().toLowerCase();
  refresh();
};
$("include").onchange = ({ target }) => {
  state.video.included = target.checked;
  review.store(state.video);
};
$("pan").oninput = ({ target }) => {
  const length = state.to - state.from;
  lanes.show(target.valueAsNumber * (state.video.duration - length), length);
};
$("order").onchange = refresh;
$("accept").onclick = () => {
  rename();
  judge("accepted");
};
$("reject").onclick = () => judge("rejected");
$("add").onclick = addSegment;
$("save").onclick = review.save;
$("zoom-in").onclick = KEYS.get("+");
$("zoom-out").onclick = KEYS.get("-");
$("zoom-all").onclick = () => lanes.show(0, Infinity);

$("detector").textContent = data.detector;
$("to-index").hidden = data.videos.length < 2;
$("to-scores").hidden = !data.scores;
$("threshold-box").hidden = !data.videos.some((video) => video.segments.some((s) => "score" in s));

// Stored edits must not be read before this event: see page.html.
addEventListener("load", () => {
  data.videos.forEach(review.load);
  for (const { label } of data.videos.flatMap((v) => [...v.segments, ...(v.truth ?? [])])) {
    labels.set(label.toLowerCase(), label);
  }
  for (const value of [...labels.values()].sort()) $("names").append(element("option", { value }));
  if (data.scores) charts.scores();
  player.open();
  lanes.show(0, Infinity);
  route();
  addEventListener("hashchange", route);
});
