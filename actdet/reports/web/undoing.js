// Takes edits back, and shows the person what has changed.

const undoing = (() => {
  function described(edit) {
    const { segments, spans, renamed } = edit;
    if (spans) return `marking time as ${edit.isChecked ? "checked" : "not checked"}`;
    if (renamed) return `renaming ${renamed[0]} to ${renamed[1]}`;
    if (!segments.length) return "the switch to the labels of a file";
    return segments.length === 1
      ? `the last change to ${laneName(segments[0])} at ${clock(segments[0].start)}`
      : `a change to ${counted(segments.length, "segment")}`;
  }

  // Goes to where the edit was made.
  function showEdit(entries, isUndone) {
    if (!entries) return notify(`There is nothing to ${isUndone ? "undo" : "redo"}.`);
    const [[video, edit]] = entries;
    const { segments, spans, renamed } = edit;
    if (edit.movesKey) ethogram.moveKey(...(isUndone ? renamed.toReversed() : renamed));
    refreshAfterEdit();
    const stretch =
      spans && state.offered && video.stretches.find(({ start }) => start === spans[0][0]);
    const isInView =
      video === state.video &&
      (!state.offered || segments.some((s) => overlaps(s, spanOf(state.offered))));
    if (stretch) offers.open({ ...stretch, video });
    else if (!isInView || $("watch").hidden) openVideo(video);
    select(segments.length === 1 && !spans ? edits.current(segments[0].id) : null);
    const place = data.videos.length > 1 && !renamed && !edit.base ? `, in ${video.id}` : "";
    notify(`${isUndone ? "Undid" : "Redid"} ${described(edit)}${place}.`);
    if (edit.base) loadEdits(); // the person may have to choose again
  }

  function undo() {
    if (bouts.cancelLast()) refreshAfterEdit();
    else showEdit(edits.undo(), true);
  }

  const redo = () => showEdit(edits.redo(), false);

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
