// Marks time as checked, which means that all that happens in it has been labelled.

const checking = (() => {
  // Another report may give the video a slightly different length.
  const storedSpan = ({ has_duration, duration, frame_s }, [start, end]) => [
    rounded(start),
    has_duration && end > duration - frame_s ? WHOLE_VIDEO[1] : rounded(end),
  ];

  // Guesses in the span are decided first, or they would silently become time in which nothing
  // happens.
  function check(video, span, then = () => {}) {
    review.finish();
    const undecided = video.segments.filter((s) => isUndecided(s, video) && overlaps(s, span));
    const decide = (verdict) => () => {
      edits.make(video, {
        segments: withVerdict(undecided, verdict),
        spans: [storedSpan(video, span)],
        isChecked: true,
      });
      then();
    };
    if (!undecided.length) return decide()();
    const them = undecided.length > 1 ? "them" : "it";
    setFilter("");
    refresh();
    showDialog(
      `${counted(undecided.length, "guess is", "guesses are")} undecided`,
      [
        "In checked time, the labels hold only what you have accepted or drawn. All the rest counts as nothing happening.",
      ],
      {
        [`Accept ${them}`]: decide("accepted"),
        [`Reject ${them}`]: decide("rejected"),
        "Go back": null,
      },
    );
  }

  const uncheck = (video, span) =>
    edits.make(video, { spans: [storedSpan(video, span)], isChecked: false });

  return { check, uncheck };
})();
