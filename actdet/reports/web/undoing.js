// Takes edits back, and shows the person what has changed.

const undoing = (() => {
  // Goes to where the edit was made, but never out of a stretch: that would change what C checks.
  function showEdit(entries, verb) {
    if (!entries.length) return notify(`There is nothing to ${verb}.`);
    const [
      [video, { said = "an earlier edit", segments = [], spans, base, isAnswer, labels, renamed }],
    ] = entries;
    notify(`${verb === "undo" ? "Undid" : "Redid"}: ${said}.`);
    if (base || isAnswer) return loadEdits(); // the person may have to choose again
    refreshAfterEdit();
    if (labels || renamed) return;
    const stretch =
      spans && state.offered && video.stretches.find(({ start }) => start === spans[0][0]);
    if (stretch) offers.open({ ...stretch, video });
    else if (!state.offered) openVideo(video);
    const [segment, other] = video === state.video && !spans ? segments : [];
    const isInView =
      segment && !other && (!state.offered || overlaps(segment, spanOf(state.offered)));
    select(isInView ? edits.current(segment.id) : null);
  }

  const undo = () => (bouts.isRunning() ? bouts.dropLast() : showEdit(edits.undo(), "undo"));

  function redo() {
    const entries = edits.redo();
    if (entries[0]?.[1].renamed) bouts.rename(...entries[0][1].renamed);
    showEdit(entries, "redo");
  }

  function startAgain() {
    const video = state.video;
    showDialog(
      `Discard all edits of ${video.id}?`,
      [
        "This also frees their room in the browser's storage, and cannot be undone. Files that you have saved stay.",
      ],
      { Discard: () => edits.discard(video), "Go back": null },
    );
  }

  return { undo, redo, startAgain };
})();
