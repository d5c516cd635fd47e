// The pointer and the wheel on the lanes.

const dragging = (() => {
  // In pixels. A faded end can be taken anywhere in its fade, up to the wider reach.
  const REACH = 6;
  const FADED_REACH = 40;
  const CLICK = 3;
  const SLIP = 6; // a shorter drag is a click
  const { xOf, timeAt } = lanes;
  const canvas = $("lanes");
  let drag = null;

  // The part of the segment at x, if any. Its middle third always moves the whole.
  function partAt(segment, x) {
    const left = xOf(segment.start);
    const right = xOf(segment.end);
    const faded = lanes.fadedSpan(segment);
    const reach = (edge, time) =>
      faded ? clamp(Math.abs(xOf(time) - edge), REACH, FADED_REACH) : REACH;
    if (x < left - reach(left, faded?.early) || x > right + reach(right, faded?.late)) return null;
    if (isInstant(segment)) return "both";
    if (x < left + Math.min(reach(left, faded?.sure), (right - left) / 3)) return "start";
    return x > right - Math.min(reach(right, faded?.still), (right - left) / 3) ? "end" : "both";
  }

  // An end of the selected segment wins, then the shortest segment that holds x, then the nearest.
  // A rejected one comes last.
  function segmentAt(row, x) {
    const costs = (s) => [
      s.verdict === "rejected",
      !(
        s === state.selected &&
        Math.min(Math.abs(x - xOf(s.start)), Math.abs(x - xOf(s.end))) <= REACH
      ),
      Math.max(xOf(s.start) - x - CLICK, x - xOf(s.end) - CLICK, 0),
      s.end - s.start,
    ];
    const byCosts = (a, b) =>
      costs(a)
        .map((cost, index) => cost - costs(b)[index])
        .find(Boolean) ?? 0;
    return row.segments?.filter((segment) => partAt(segment, x)).sort(byCosts)[0];
  }

  function under({ offsetX: x, offsetY: y }) {
    const row = lanes.rowAt(y);
    const time = clamp(timeAt(x), 0, state.video.duration);
    const clicked = segmentAt(row, x);
    // A guess moves only by its ends. A drag on its middle draws a new segment, as it does on a
    // rejected or a true one.
    const isGuess = clicked && !clicked.verdict && !clicked.isTrue;
    const moves = isGuess
      ? isInstant(clicked) || partAt(clicked, x) !== "both"
      : clicked && isAccepted(clicked);
    const segment = moves ? clicked : undefined;
    const unchecks = isChecked(state.video, [time, time]);
    return { x, time, row, clicked, segment, part: segment && partAt(segment, x), unchecks };
  }

  function spanTo(time) {
    const { duration, frame_s } = state.video;
    const { segment, part } = drag;
    time = clamp(time, 0, duration);
    if (!segment) return { start: Math.min(drag.time, time), end: Math.max(drag.time, time) };
    const { start, end } = segment;
    if (part === "start") return { start: Math.max(Math.min(time, end - frame_s), 0), end };
    if (part === "end") return { start, end: Math.max(time, start + frame_s) };
    const shift = clamp(time - drag.time, -start, Math.max(duration - end, 0));
    return { start: start + shift, end: end + shift };
  }

  function hover(event) {
    const { clicked, part, row } = under(event);
    const isInGutter = event.offsetX < xOf(state.from) - REACH;
    const cursor =
      part === "both" ? "grab" : part ? "ew-resize" : row === "axis" ? "default" : "crosshair";
    canvas.style.cursor = isInGutter ? "default" : cursor;
    canvas.title = clicked && !isInGutter ? described(clicked) : (row.name ?? "");
  }

  function drop({ row, segment, part, span, unchecks }) {
    if (segment) review.move(segment, part === "both" ? span : { [part]: span[part] });
    else if (span.end - span.start < state.video.frame_s) return;
    else if (row === "checked") {
      checking.noteShown(spanOf(span)); // the video has followed the drag
      (unchecks ? checking.uncheck : checking.check)(state.video, spanOf(span));
    } else if (row.label) review.add({ ...span, label: row.label, subject: row.subject });
    else review.addUnnamed(span);
  }

  canvas.onpointerdown = (event) => {
    if (event.button || event.offsetX < xOf(state.from) - REACH) return;
    drag = under(event);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!drag) return hover(event);
    const time = timeAt(event.offsetX);
    if (drag.row === "axis") return player.seek(time);
    if (!drag.span && Math.abs(event.offsetX - drag.x) <= SLIP) return;
    drag.span = spanTo(time);
    // A running bout would grow with the seek.
    if (drag.part !== "both" && !bouts.isRunning()) player.seek(time);
    lanes.redraw();
  };
  canvas.onpointerup = (event) => {
    const ended = drag;
    drag = null;
    if (ended?.span) drop(ended);
    else if (ended) player.seek(timeAt(event.offsetX));
    if (ended?.clicked && !ended.span) select(ended.clicked, false);
    lanes.redraw();
  };
  canvas.onpointercancel = () => {
    drag = null;
    lanes.redraw();
  };
  canvas.addEventListener(
    "wheel",
    (event) => {
      const length = state.to - state.from;
      const across = event.shiftKey ? event.deltaY || event.deltaX : event.deltaX;
      if (event.ctrlKey || event.metaKey) {
        lanes.zoom(Math.exp(event.deltaY / 300), timeAt(event.offsetX));
      } else if (event.shiftKey || Math.abs(across) > Math.abs(event.deltaY)) {
        lanes.show(state.from + (across * length) / canvas.clientWidth, length);
      } else return;
      event.preventDefault();
    },
    { passive: false },
  );

  return { current: () => drag };
})();
