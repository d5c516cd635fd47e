// Adding, moving and judging segments.

const review = (() => {
  const NEW_SEGMENT_S = 2;

  function add(segment) {
    if (!passesFilter(segment)) setFilter("");
    select(
      edits.change({ ...segment, start: rounded(segment.start), end: rounded(segment.end) }, {}),
      false,
    );
  }

  function addUnnamed(span) {
    add({ ...span, label: "", subject: state.subject });
    editor.editName();
  }

  function addHere() {
    const { duration, frame_s } = state.video;
    const start = clamp(player.now(), 0, duration - frame_s);
    addUnnamed({ start, end: Math.min(start + NEW_SEGMENT_S, duration) });
  }

  function move(segment, times) {
    const changes = Object.entries(times).map(([name, time]) => [name, rounded(time)]);
    select(edits.change(segment, Object.fromEntries(changes)), false);
  }

  function canEdit() {
    if (state.selected?.isTrue)
      notify("A true label cannot be edited. Draw over it for a segment of your own.");
    return state.selected && !state.selected.isTrue;
  }

  function moveBoundary(name) {
    if (!canEdit()) return;
    const time = player.now();
    const { start, end } = { ...state.selected, [name]: rounded(time) };
    if (isInstant(state.selected)) move(state.selected, { start: time, end: time });
    else if (start < end) move(state.selected, { [name]: time });
    else notify("A segment must start before it ends.");
    // The person is about to type its label, and those letters must not be taken for commands.
    if (!state.selected?.label) editor.editName();
  }

  function judge(verdict) {
    if (!canEdit()) return;
    const next = list.nextUndecided();
    if (state.selected.verdict !== verdict) edits.change(state.selected, { verdict });
    if (next) select(next);
  }

  function remove() {
    if (canEdit()) edits.change(state.selected, { verdict: "deleted" });
  }

  function acceptAll() {
    const segments = withVerdict(list.undecided(), "accepted");
    edits.make(state.video, `Accepted ${guesses(segments.length)}`, { segments });
  }

  // Stores all that is under way, and returns what is to be said of the bouts that it ended.
  function finish() {
    editor.store();
    return bouts.endAll();
  }

  return { add, addUnnamed, addHere, move, moveBoundary, judge, remove, acceptAll, finish };
})();
