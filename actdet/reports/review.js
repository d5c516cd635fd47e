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
    // The person is about to type its label, and those letters must not be taken for commands.
    if (!state.selected?.label) editName();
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
    $("running").textContent = [...running].map(([lane, { start }]) => `${lane}, since ${clock(start)}`).join("\n");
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
    const start = player.now(), bout = { label, subject: state.subject, start, end: start };
    if (running.has(laneName(bout))) return stopBout(laneName(bout));
    running.set(laneName(bout), bout);
    if (!passesFilter(bout)) setFilter("");
    hideNotice();
    refreshAfterEdit();
    lanes.scrollTo(bout);
  }

  // A bout reaches to the current time. If the person goes back before its start, it stays as it was.
  function extendBouts() {
    for (const bout of running.values()) {
      if (player.now() >= bout.start) bout.end = player.now();
    }
  }

  function bouts() {
    extendBouts();
    return [...running.values()];
  }

  // Two presses at one time make an event of one frame.
  function stopBout(lane) {
    const bout = bouts().find((own) => laneName(own) === lane), { duration, frame_s } = state.video;
    running.delete(lane);
    add({ ...bout, start: Math.min(bout.start, duration - frame_s), end: clamp(bout.end, bout.start + frame_s, duration) });
  }

  // Ends the bouts that the person has left running, and returns what was said of them.
  function endBouts() {
    if (!running.size) return [];
    const ended = bouts().filter((bout) => bout.end > bout.start);
    running.clear();
    ended.forEach(add);
    const remarks = ended.map((bout) => `The bout of ${laneName(bout)} was still running, and now ends at ${clock(bout.end)}.`);
    refreshAfterEdit();
    if (ended.length) notify(remarks.join(" "));
    return remarks;
  }

  // Stores all that is under way.
  function finish() {
    storeTyped();
    return endBouts();
  }

  // Many segments at once.

  function acceptAll() {
    const segments = withVerdict(list.undecided(), "accepted");
    edits.make(state.video, { segments });
    notify(`Accepted ${counted(segments.length, "guess", "guesses")}.`);
  }

  // Another report may give the video a slightly different length.
  const storedSpan = ({ has_duration, duration, frame_s }, [start, end]) =>
    [rounded(start), has_duration && end > duration - frame_s ? WHOLE_VIDEO[1] : rounded(end)];

  // Guesses in the span are decided first, or they would silently become time in which nothing happens.
  function check(video, span, then = () => {}) {
    finish();
    const undecided = video.segments.filter((s) => isUndecided(s, video) && overlaps(s, span));
    const decide = (verdict) => () => {
      edits.make(video, { segments: withVerdict(undecided, verdict), spans: [storedSpan(video, span)], isChecked: true });
      then();
    };
    if (!undecided.length) return decide()();
    const them = undecided.length > 1 ? "them" : "it";
    setFilter("");
    refresh();
    showDialog(
      `${counted(undecided.length, "guess is", "guesses are")} undecided`,
      ["In checked time, the labels hold only what you have accepted or drawn. All the rest counts as nothing happening."],
      { [`Accept ${them}`]: decide("accepted"), [`Reject ${them}`]: decide("rejected"), "Go back": null },
    );
  }

  const uncheck = (video, span) => edits.make(video, { spans: [storedSpan(video, span)], isChecked: false });

  // History.

  function described({ segments, spans, isChecked, renamed }) {
    if (spans) return `marking time as ${isChecked ? "checked" : "not checked"}`;
    if (renamed) return `renaming ${renamed[0]} to ${renamed[1]}`;
    if (segments.length === 1) return `the last change to ${laneName(segments[0])} at ${clock(segments[0].start)}`;
    return segments.length ? `a change to ${counted(segments.length, "segment")}` : "taking over the labels of a file";
  }

  // Goes to where the edit was made.
  function showEdit(entries, isUndone) {
    if (!entries) return notify(`There is nothing to ${isUndone ? "undo" : "redo"}.`);
    const [[video, edit]] = entries, { segments, spans, renamed } = edit;
    if (edit.movesKey) ethogram.moveKey(...(isUndone ? renamed.toReversed() : renamed));
    refreshAfterEdit();
    const stretch = spans && state.offered && video.stretches.find(({ start }) => start === spans[0][0]);
    const isInView = video === state.video && (!state.offered || segments.some((s) => overlaps(s, spanOf(state.offered))));
    if (stretch) offers.open({ ...stretch, video });
    else if (!isInView || $("watch").hidden) openVideo(video);
    select(segments.length === 1 && !spans ? edits.current(segments[0].id) : null);
    notify(`${isUndone ? "Undid" : "Redid"} ${described(edit)}${data.videos.length > 1 && !renamed ? `, in ${video.id}` : ""}.`);
  }

  function undo() {
    if (!running.size) return showEdit(edits.undo(), true);
    running.delete([...running.keys()].at(-1));
    refreshAfterEdit();
  }

  const redo = () => showEdit(edits.redo(), false);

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
    editName, showFields, storeTyped, dropTyped, toggleBout, extendBouts, bouts, endBouts, finish,
    acceptAll, check, uncheck, undo, redo, startAgain,
    isTyping: () => typedFor !== null,
  };
})();
