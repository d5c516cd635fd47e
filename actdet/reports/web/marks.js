// Against true labels, gives each segment its `mark`: right, wrong or missed. The guesses come with
// the verdicts of `eval`, and only what an edit can have changed is matched here.

const marks = (() => {
  const KINDS = ["right", "wrong", "missed"];
  const DOUBLE = "double detection";

  // The tIoU. An instant passes any threshold if it is near enough.
  function fit(a, b) {
    if (a.subject && b.subject && a.subject !== b.subject) return 0;
    if (isInstant(a) || isInstant(b)) {
      const distance = Math.abs(a.start + a.end - b.start - b.end) / data.point_width;
      return distance <= 1 ? 2 - distance : 0;
    }
    const shared = Math.min(a.end, b.end) - Math.max(a.start, b.start);
    return shared / (Math.max(a.end, b.end) - Math.min(a.start, b.start));
  }

  function update(video) {
    if (!video.truth) return;
    const set = (segment, mark, cause) => Object.assign(segment, { mark, cause });
    const truth = video.truth.filter((segment) => segment.counts);
    const open = [];
    for (const s of video.segments) set(s, s.isTrue ? "missed" : undefined);
    for (const s of video.segments.filter((own) => isAccepted(own) || isUnreviewed(own))) {
      const isAsGiven = s.id.startsWith(identity(s)) && ("match" in s || s.error);
      if (isAsGiven && "match" in s) [s, video.truth[s.match]].forEach((x) => set(x, "right"));
      else if (isAsGiven) set(s, "wrong", s.error);
      else if (video.scored.some((span) => overlaps(s, span))) set(s, "wrong", "your edit");
      if (s.cause === DOUBLE || (s.mark && !isAsGiven)) open.push(s);
    }
    const missed = Map.groupBy(
      truth.filter((s) => s.mark === "missed"),
      (s) => s.label,
    );
    for (const s of open.sort((a, b) => certainty(b) - certainty(a))) {
      const [best] = (missed.get(s.label) ?? [])
        .filter((other) => other.mark === "missed" && fit(s, other) >= data.tiou)
        .sort((a, b) => fit(s, b) - fit(s, a));
      if (best) [s, best].forEach((x) => set(x, "right"));
    }
  }

  // The segments in view that have each kind of mark.
  const byKind = (videos) =>
    KINDS.map((kind) =>
      videos.flatMap((v) => v.segments.filter((s) => s.mark === kind && isShown(s))),
    );

  return { update, byKind };
})();
