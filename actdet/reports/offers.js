// Offers the stretch that is most worth labelling next, of all videos.

const offers = (() => {
  const MARGIN = 0.15; // of the stretch's length, shown on each side
  const skipped = new Set();

  const nameOf = ({ video, start }) => `${video.key} ${start}`;

  function best(count) {
    const stretches = data.videos.flatMap((video) =>
      video.stretches.map((stretch) => ({ ...stretch, video, isChecked: isChecked(video, spanOf(stretch)) })));
    const labelCounts = new Map();
    for (const { label } of data.videos.flatMap((video) => video.segments.filter(isAccepted))) {
      labelCounts.set(label, (labelCounts.get(label) ?? 0) + 1);
    }
    const wanted = stretches.filter((stretch) => stretch.isChecked || !skipped.has(nameOf(stretch)));
    return labellingOrder(wanted, labelCounts, count).map(({ stretch, reason }) => ({ ...stretch, reason }));
  }

  function open(stretch) {
    const { video, start, end } = stretch, margin = MARGIN * (end - start);
    review.finish();
    player.pause();
    openVideo(video);
    state.offered = stretch;
    lanes.show(start - margin, end - start + 2 * margin);
    player.seek(start);
    select(null);
  }

  function next() {
    if (state.offered) skipped.add(nameOf(state.offered));
    const [stretch] = best(1);
    if (stretch) return open(stretch);
    notify(skipped.size && data.videos.some((v) => !isChecked(v, WHOLE_VIDEO))
      ? "Only the stretches that you skipped are left. They will now be offered again."
      : "All footage has been checked.");
    skipped.clear();
    close();
  }

  function close() {
    if (!state.offered) return;
    state.offered = null;
    lanes.show(0, Infinity);
    refresh();
  }

  // Checks the offered stretch and goes on, or else checks the whole video.
  function check() {
    if (!state.offered) return review.toggleChecked(state.video);
    review.check(state.video, spanOf(state.offered), () => {
      close();
      next();
    });
  }

  function show() {
    const { offered, video } = state;
    $("offer").hidden = !offered;
    if (offered) $("offer-text").textContent = `Label all that happens in ${timesOf(offered)}. Why here: ${offered.reason}.`;
    const ofVideo = isChecked(video, WHOLE_VIDEO) ? "Mark video as not checked" : "Mark video as checked";
    $("check-text").textContent = offered ? "Mark stretch as checked" : ofVideo;
  }

  return { best, open, next, close, check, show };
})();
