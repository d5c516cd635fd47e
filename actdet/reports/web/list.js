// The list of segments beside the video. Only the rows in view exist, so its length costs nothing.

const list = (() => {
  const HEIGHT = 44;
  const isError = (segment) => ["wrong", "missed"].includes(segment.mark);
  const ORDERS = {
    errors: (a, b) => isError(b) - isError(a) || a.start - b.start,
    doubt: (a, b) => certainty(a) - certainty(b) || a.start - b.start,
    time: (a, b) => a.start - b.start,
    score: (a, b) => certainty(b) - certainty(a) || a.start - b.start,
  };
  const box = $("list");
  const rows = $("rows").children;
  let segments = [];

  const undecided = (from = 0) =>
    segments.slice(from).filter((segment) => isUndecided(segment, state.video));
  const nextUndecided = () => undecided(segments.indexOf(state.selected) + 1)[0];
  const neighbour = (by) =>
    segments[clamp(segments.indexOf(state.selected) + by, 0, segments.length - 1)];

  function arrange() {
    const span = state.offered ? spanOf(state.offered) : null;
    segments = state.video.segments
      .filter((s) => isShown(s) && (!span || overlaps(s, span)))
      .sort(ORDERS[$("order").value]);
    const left = undecided().length;
    $("count").textContent = left
      ? `${number(left)} undecided`
      : counted(segments.length, "segment");
    $("accept-all").hidden = !left;
    const hidden = hiddenIn(state.video).map(([count, cause]) => `${guesses(count)} ${cause}`);
    $("not-shown").textContent = hidden.length ? `Hidden: ${hidden.join(", ")}.` : "";
    $("empty").textContent = segments.length ? "" : adviceIfEmpty();
    $("rows").style.height = `${HEIGHT * segments.length}px`;
    draw();
  }

  function adviceIfEmpty() {
    if (state.filter) return "No segment fits the filter.";
    if (!state.offered && hiddenIn(state.video).length)
      return "Lower the threshold to see weaker guesses.";
    return (
      "Add a label under the video, and press its key at the start and the end of each bout. " +
      "You can also drag on a lane. Once you have labelled all that happens, or if nothing does, mark the time as checked."
    );
  }

  // Rows are reused, because a click is lost if its row is replaced while the button is down.
  function draw() {
    const first = Math.floor(box.scrollTop / HEIGHT);
    const shown = segments.slice(first, first + Math.ceil(box.clientHeight / HEIGHT) + 1);
    while (rows.length > shown.length) rows[rows.length - 1].remove();
    while (rows.length < shown.length) $("rows").append(blankRow());
    shown.forEach((segment, index) => fillRow(rows[index], segment, first + index));
  }

  function blankRow() {
    const part = (className, ...children) => element("div", { className }, ...children);
    return part(
      "row",
      element("img", { alt: "" }),
      part("text", part("label", part(""), part("")), part("quiet")),
      part("side", part("score"), part("mark")),
    );
  }

  function fillRow(row, segment, index) {
    const [
      picture,
      {
        children: [label, details],
      },
      {
        children: [score, mark],
      },
    ] = row.children;
    const src = pictureOf(segment) ?? "";
    const status = segment.verdict ?? (isLeftOut(segment, state.video) && "in checked time");
    row.className = `row ${segment.verdict ?? ""} ${segment === state.selected ? "selected" : ""}`;
    row.style.top = `${HEIGHT * index}px`;
    row.title = caption(segment);
    row.onclick = () => select(segment);
    if (!src) picture.removeAttribute("src");
    else if (picture.src !== src) picture.src = src;
    label.firstChild.textContent = segment.subject ?? "";
    label.lastChild.textContent = caption(segment).slice(segment.subject?.length);
    details.textContent = [timesOf(segment), status, segment.cause].filter(Boolean).join(" · ");
    score.textContent = segment.score?.toFixed(2) ?? "";
    Object.assign(mark, { textContent: segment.mark ?? "", className: `mark ${segment.mark}` });
  }

  function reveal(segment) {
    const top = HEIGHT * segments.indexOf(segment);
    if (top >= 0) box.scrollTop = clamp(box.scrollTop, top + HEIGHT - box.clientHeight, top);
    draw();
  }

  box.onscroll = draw;
  new ResizeObserver(draw).observe(box);
  return { arrange, reveal, neighbour, undecided, nextUndecided };
})();
