// What the person does: judge guesses, add and change segments, and mark time as checked.

const review = (() => {
  const NEW_SEGMENT_S = 2;
  const running = new Map(); // the bouts that a key has started, by lane
  let typedFor = null; // the segment whose label or subject has been typed, and is not yet stored

  // A millisecond is finer than a frame, except from a high-speed camera.
  const rounded = (time) => Number(time.toFixed(state.video.frame_s < 0.004 ? 6 : 3));
  const withVerdict = (segments, verdict) => segments.map((segment) => ({ ...segment, verdict }));

  function setFilter(text) {
    $("filter").value = text;
    state.filter = text.trim().toLowerCase();
  }

  // Single segments.

  function add(segment) {
    if (!passesFilter(segment)) setFilter("");
    select(edits.change({ ...segment, start: rounded(segment.start), end: rounded(segment.end) }, {}), false);
  }

  function addUnnamed(span) {
    add({ ...span, label: "", subject: state.subject });
    editName();
  }

  function addHere() {
    const { duration, frame_s } = state.video, start = clamp(player.now(), 0, duration - frame_s);
    addUnnamed({ start, end: Math.min(start + NEW_SEGMENT_S, duration) });
  }

  function move(segment, times) {
    const changes = Object.entries(times).map(([name, time]) => [name, rounded(time)]);
    select(edits.change(segment, Object.fromEntries(changes)), false);
  }

  function moveBoundary(name) {
    if (!state.selected) return;
    const time = player.now(), { start, end } = { ...state.selected, [name]: rounded(time) };
    if (start < end) move(state.selected, { [name]: time });
    else notify("A segment must start before it ends.");
  }

  function judge(verdict) {
    if (!state.selected) return;
    const next = list.nextUndecided();
    edits.change(state.selected, { verdict });
    if (next) select(next);
  }

  function remove() {
    if (state.selected) edits.change(state.selected, { verdict: "deleted" });
  }

  // The label and the subject of the selected segment.

  function editName() {
    $("name").focus();
    $("name").select();
  }

  function showFields() {
    for (const id of ["name", "actor", "accept", "reject", "delete"]) $(id).disabled = !state.selected;
    if (typedFor) return;
    for (const [id, value] of [["name", state.selected?.label], ["actor", state.selected?.subject]]) {
      if ($(id).value !== (value ?? "")) $(id).value = value ?? "";
    }
  }

  function storeTyped() {
    if (!typedFor) return;
    const { segment, video } = typedFor;
    const label = ethogram.labelFor($("name").value) || segment.label, subject = ethogram.subjectFor($("actor").value);
    typedFor = null;
    if (label !== segment.label || subject !== (segment.subject ?? "")) edits.change(segment, { label, subject }, video);
    showFields();
  }

  function dropTyped() {
    typedFor = null;
    showFields();
  }

  for (const field of [$("name"), $("actor")]) {
    field.oninput = () => (typedFor = { segment: state.selected, video: state.video });
    field.onblur = storeTyped;
  }

  // Bouts, which one key starts and stops.

  function toggleBout(label) {
    const bout = { label, subject: state.subject, start: player.now() };
    if (running.has(laneName(bout))) return stopBout(laneName(bout));
    ethogram.keep(label);
    running.set(laneName(bout), bout);
    if (!passesFilter(bout)) setFilter("");
    refresh();
    lanes.scrollTo(bout);
  }

  // The person may have gone back in time since its start.
  const untilNow = (bout) => ({ ...bout, start: Math.min(bout.start, player.now()), end: Math.max(bout.start, player.now()) });

  function stopBout(lane) {
    const bout = untilNow(running.get(lane));
    running.delete(lane);
    if (rounded(bout.start) < rounded(bout.end)) return add(bout);
    notify(`No time has passed, so no ${lane} was added. Play or step the video between the two presses.`);
    refresh();
  }

  const endBouts = () => [...running.keys()].forEach(stopBout);

  // Stores all that is under way.
  function finish() {
    storeTyped();
    endBouts();
  }

  // Many segments at once.

  function acceptAll() {
    const segments = withVerdict(list.undecided(), "accepted");
    edits.make(state.video, { segments });
    notify(`Accepted ${counted(segments.length, "guess", "guesses")}.`);
  }

  // Guesses in the span are decided first, or they would silently become time in which nothing happens.
  function check(video, span, then = () => {}) {
    finish();
    span = span.map(rounded);
    const undecided = video.segments.filter((s) => isUndecided(s, video) && overlaps(s, span));
    const decide = (verdict) => () => {
      edits.make(video, { segments: withVerdict(undecided, verdict), span, isChecked: true });
      then();
    };
    if (!undecided.length) return decide()();
    setFilter("");
    refresh();
    showDialog(
      `${counted(undecided.length, "guess is", "guesses are")} undecided`,
      ["In checked time, the labels hold only what you have accepted or drawn. All the rest counts as nothing happening."],
      { "Accept them": decide("accepted"), "Reject them": decide("rejected"), "Go back": null },
    );
  }

  const uncheck = (video, span) => edits.make(video, { span: span.map(rounded), isChecked: false });
  const toggleChecked = (video) => (isChecked(video, WHOLE_VIDEO) ? uncheck : check)(video, WHOLE_VIDEO);

  // History.

  function showEdit(entry, verb) {
    if (!entry) return notify(`There is nothing to ${verb}.`);
    const [video, { segments }] = entry;
    if (video !== state.video) notify(`That edit was in ${video.id}.`);
    openVideo(video);
    select(segments.length === 1 ? edits.current(segments[0].id) : null);
  }

  function undo() {
    if (!running.size) return showEdit(edits.undo(), "undo");
    running.delete([...running.keys()].at(-1));
    refresh();
  }

  const redo = () => showEdit(edits.redo(), "redo");

  function startAgain() {
    const video = state.video;
    showDialog(
      `Discard all edits of ${video.id}?`,
      ["This also frees their room in the browser's storage, and cannot be undone. Files that you have saved stay."],
      { Discard: () => edits.discard(video), "Go back": null },
    );
  }

  return {
    add, addUnnamed, addHere, move, moveBoundary, judge, remove, setFilter,
    editName, showFields, storeTyped, dropTyped, toggleBout, endBouts, finish,
    acceptAll, check, uncheck, toggleChecked, undo, redo, startAgain,
    isTyping: () => typedFor !== null,
    bouts: () => [...running.values()].map(untilNow),
  };
})();
