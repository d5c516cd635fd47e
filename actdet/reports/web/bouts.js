// The bouts that a label's key has started, and not yet stopped.

const bouts = (() => {
  let running = [];

  function toggle(label) {
    const start = player.now();
    const bout = { label, subject: state.subject, start, end: start };
    const own = running.find((other) => laneName(other) === laneName(bout));
    if (own) return finish(own);
    // The end has stopped all bouts, so this was meant to stop one.
    if (player.isAtEnd()) return notify(`No bout of ${label} starts, since the video has ended.`);
    running.push(bout);
    if (!passesFilter(bout)) setFilter("");
    notify(`Started ${laneName(bout)} at ${clock(start)}.`);
    refreshAfterEdit();
    lanes.scrollTo(bout);
  }

  // A bout reaches to the current time. If the person goes back before its start, it stays as it
  // was.
  function all() {
    for (const bout of running) {
      if (player.now() >= bout.start) bout.end = player.now();
    }
    return running;
  }

  // Two presses at one time make an instant.
  function stop(bout = running.at(-1)) {
    running = all().filter((other) => other !== bout);
    const { duration, frame_s } = state.video;
    const start = Math.min(bout.start, duration - frame_s);
    const end = isInstant(bout) ? start : clamp(bout.end, bout.start + frame_s, duration);
    review.add({ ...bout, start, end });
  }

  function finish(bout = running.at(-1)) {
    if (isInstant(bout) && player.now() < bout.start) notify("A bout must start before it ends.");
    else stop(bout);
  }

  function restartLast() {
    const bout = Object.assign(running.at(-1), { start: player.now(), end: player.now() });
    notify(`The running bout of ${laneName(bout)} now starts at ${clock(bout.start)}.`);
    refresh();
  }

  // It passes through the log, so that it can be redone.
  function dropLast() {
    stop();
    const [[, { segments }]] = edits.undo();
    startNewLine();
    notify(`Dropped the running bout of ${described(segments[0])}.`);
    refreshAfterEdit();
  }

  // Ends the bouts that the person has left running, and returns what is to be said of them.
  function endAll() {
    if (!running.length) return [];
    const ended = all().filter((bout) => bout.end > bout.start);
    running = [];
    ended.forEach(review.add);
    refreshAfterEdit();
    return ended.map(
      (bout) =>
        `The bout of ${laneName(bout)} was still running, and now ends at ${clock(bout.end)}.`,
    );
  }

  function rename(from, to) {
    for (const bout of running) if (bout.label === from) bout.label = to;
  }

  function show() {
    $("running").textContent = running
      .map((bout) => `${laneName(bout)}, since ${clock(bout.start)}`)
      .join("\n");
  }

  const isRunning = () => running.length > 0;

  return { toggle, all, isRunning, finish, restartLast, dropLast, endAll, rename, show };
})();
