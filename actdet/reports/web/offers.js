// Offers the stretch that is most worth labelling next, of all videos.

const offers = (() => {
  const MARGIN = 0.15; // of the stretch's length, shown on each side
  const skipped = new Set();
  const reasons = new Map();

  // The page's address holds this, so that a stretch outlasts a reload.
  const nameOf = ({ video, start }) => `${data.videos.indexOf(video)}@${start}`;

  function best(count) {
    const stretches = data.videos.flatMap((video) =>
      video.stretches.map((stretch) => ({
        ...stretch,
        video,
        isChecked: isChecked(video, spanOf(stretch)),
      })),
    );
    const labelCounts = new Map();
    for (const { label } of acceptedSegments()) {
      labelCounts.set(label, (labelCounts.get(label) ?? 0) + 1);
    }
    const wanted = stretches.filter(
      (stretch) => stretch.isChecked || !skipped.size || !skipped.has(nameOf(stretch)),
    );
    return labellingOrder(wanted, labelCounts, count).map(({ stretch, reason }) => ({
      ...stretch,
      reason,
    }));
  }

  function open(stretch) {
    reasons.set(nameOf(stretch), stretch.reason);
    goTo(nameOf(stretch));
  }

  // Takes the start of a stretch of the video in view, or anything else for the whole video.
  function enter(start) {
    const stretch = state.video.stretches.find((own) => own.start === start);
    if (stretch?.start === state.offered?.start) return;
    state.offered = stretch ? { ...stretch, video: state.video } : null;
    if (!stretch) return lanes.show(0, Infinity);
    const length = stretch.end - start;
    review.finish();
    player.pause();
    state.selected = null;
    lanes.show(start - MARGIN * length, (1 + 2 * MARGIN) * length);
    player.seek(start);
  }

  function next() {
    if (state.offered && !isChecked(state.video, spanOf(state.offered))) {
      skipped.add(nameOf(state.offered));
    }
    const [stretch] = best(1);
    if (stretch) return open(stretch);
    refresh(); // the stretch stays open, or the next C would check the whole video
    notify(
      data.videos.every((video) => isChecked(video, WHOLE_VIDEO))
        ? "All footage has been checked."
        : "Only the stretches that you skipped are left. They will now be offered again.",
    );
    skipped.clear();
  }

  const close = () => state.offered && openVideo(state.video);

  // Checks the offered stretch and goes on, or else checks the whole video.
  function check() {
    const { offered, video } = state;
    const span = offered ? spanOf(offered) : WHOLE_VIDEO;
    if (isChecked(video, span))
      notify(`This ${offered ? "stretch" : "video"} is already marked as checked.`);
    else checking.check(video, span, offered ? next : undefined);
  }

  const isDone = () => !state.offered && isChecked(state.video, WHOLE_VIDEO);

  function show() {
    const { offered } = state;
    const reason = offered && reasons.get(nameOf(offered));
    $("offer").hidden = !offered;
    if (offered) {
      $("offer-text").textContent = isChecked(state.video, spanOf(offered))
        ? `${timesOf(offered)} is checked.`
        : `Label all that happens in ${timesOf(offered)}.${reason ? ` Why here: ${reason}.` : ""}`;
    }
    $("check-text").textContent = offered ? "Mark stretch as checked" : "Mark video as checked";
    $("check").hidden = isDone();
    $("uncheck").hidden = !isDone();
  }

  return { best, open, enter, next, close, check, show };
})();
