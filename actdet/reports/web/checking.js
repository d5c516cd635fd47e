// Marks time as checked, which means that all that happens in it has been labelled.

const checking = (() => {
  const SLACK_S = 1; // so much may go unseen without a question

  // Another report may give the video a slightly different length.
  const storedSpan = ({ has_duration, duration, frame_s }, [start, end]) => [
    rounded(start),
    has_duration && end > duration - frame_s ? WHOLE_VIDEO[1] : rounded(end),
  ];
  const wordsFor = (span) =>
    span === WHOLE_VIDEO ? "the whole video" : timesOf({ start: span[0], end: span[1] });

  function noteShown(span) {
    state.video.shown = joined(state.video.shown ?? [], span);
  }

  // Guesses in the span are decided first, or they would silently become time in which nothing
  // happens. So would time that nobody has looked at.
  function check(video, span, then = () => {}) {
    review.finish();
    const undecided = video.segments.filter((s) => isUndecided(s, video) && overlaps(s, span));
    const known = [...(video.shown ?? []), ...video.checked, [video.duration, Infinity]];
    const unseen = lengthOf(known.reduce(without, [span]));
    const decide = (verdict) => () => {
      const also = verdict ? `, and ${verdict} ${guesses(undecided.length)}` : "";
      edits.make(video, `Marked ${wordsFor(span)} as checked${also}`, {
        segments: withVerdict(undecided, verdict),
        spans: [storedSpan(video, span)],
        isChecked: true,
      });
      then();
    };
    if (!undecided.length && unseen <= SLACK_S) return decide()();
    const them = undecided.length > 1 ? "them" : "it";
    const answers = undecided.length
      ? { [`Accept ${them}`]: decide("accepted"), [`Reject ${them}`]: decide("rejected") }
      : { "Mark it as checked": decide() };
    const filtered = undecided.filter((s) => !passesFilter(s)).length;
    setFilter("");
    player.pause();
    refresh();
    showDialog(
      `Mark ${wordsFor(span)} as checked?`,
      [
        unseen > SLACK_S && `${clock(unseen)} of it has not been shown since this page was opened.`,
        undecided.length && `${counted(undecided.length, "guess is", "guesses are")} undecided.`,
        filtered && `The filter had hidden ${number(filtered)} of them.`,
        "In checked time, the labels hold only what you have accepted or drawn. All the rest counts as nothing happening.",
      ].filter(Boolean),
      { ...answers, "Go back": null },
    );
  }

  // The stretches that were checked before the whole video was are separate work, and stay.
  function uncheck(video, span) {
    const kept = span === WHOLE_VIDEO ? video.checkedInParts : [];
    const spans = kept.reduce(without, [storedSpan(video, span)]);
    const except = kept.length ? `, except ${counted(kept.length, "stretch", "stretches")}` : "";
    edits.make(video, `Marked ${wordsFor(span)} as not checked${except}`, {
      spans,
      isChecked: false,
    });
  }

  return { noteShown, check, uncheck };
})();
