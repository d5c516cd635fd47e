// The bouts that a label's key has started, and not yet stopped.

const bouts = (() => {
  const running = new Map(); // by lane

  function toggle(label) {
    const start = player.now();
    const bout = { label, subject: state.subject, start, end: start };
    if (running.has(laneName(bout))) return stop(laneName(bout));
    running.set(laneName(bout), bout);
    if (!passesFilter(bout)) setFilter("");
    hideNotice();
    refreshAfterEdit();
    lanes.scrollTo(bout);
  }

  // A bout reaches to the current time. If the person goes back before its start, it stays as it
  // was.
  function extend() {
    for (const bout of running.values()) {
      if (player.now() >= bout.start) bout.end = player.now();
    }
  }

  function all() {
    extend();
    return [...running.values()];
  }

  // Two presses at one time make an instant.
  function stop(lane) {
    const bout = all().find((own) => laneName(own) === lane);
    const { duration, frame_s } = state.video;
    const start = Math.min(bout.start, duration - frame_s);
    running.delete(lane);
    const end = isInstant(bout) ? start : clamp(bout.end, bout.start + frame_s, duration);
    review.add({ ...bout, start, end });
  }

  // Ends the bouts that the person has left running, and returns what was said of them.
  function endAll() {
    if (!running.size) return [];
    const ended = all().filter((bout) => bout.end > bout.start);
    running.clear();
    ended.forEach(review.add);
    const remarks = ended.map(
      (bout) =>
        `The bout of ${laneName(bout)} was still running, and now ends at ${clock(bout.end)}.`,
    );
    refreshAfterEdit();
    if (ended.length) notify(remarks.join(" "));
    return remarks;
  }

  // Returns whether there was one.
  const cancelLast = () => running.delete([...running.keys()].at(-1));

  function show() {
    $("running").textContent = [...running]
      .map(([lane, { start }]) => `${lane}, since ${clock(start)}`)
      .join("\n");
  }

  return { toggle, extend, all, endAll, cancelLast, show };
})();
