// The list of segments beside the video. Only the rows in view exist, so its length costs nothing.

const list = (() => {
  const HEIGHT = 56;
  const certainty = (segment) => segment.score ?? 1;
  const ORDERS = {
    doubt: (a, b) => certainty(a) - certainty(b) || a.start - b.start,
    time: (a, b) => a.start - b.start,
    score: (a, b) => certainty(b) - certainty(a) || a.start - b.start,
  };
  const box = $("list");
  let segments = [];

  function arrange() {
    segments = shownIn(state.video).sort(ORDERS[$("order").value]);
    const reviewed = segments.filter((segment) => segment.verdict).length;
    $("count").textContent = `${reviewed.toLocaleString("en")} of ${segments.length.toLocaleString("en")} reviewed`;
    $("rows").style.height = `${HEIGHT * segments.length}px`;
    draw();
  }

  function draw() {
    const first = Math.floor(box.scrollTop / HEIGHT);
    const shown = segments.slice(first, first + Math.ceil(box.clientHeight / HEIGHT) + 1);
    $("rows").replaceChildren(...shown.map((segment, index) => row(segment, first + index)));
  }

  function row(segment, index) {
    const src = pictureOf(segment);
    const times = `${clock(segment.start)} – ${clock(segment.end)}`;
    const made = element(
      "div",
      {
        className: `row ${segment.verdict ?? ""} ${segment === state.selected ? "selected" : ""}`,
        onclick: () => select(segment),
      },
      src ? element("img", { src, alt: "" }) : element("div", { className: "blank" }),
      element(
        "div",
        { className: "text" },
        element("div", { className: "label" }, caption(segment)),
        element("div", { className: "quiet" }, segment.verdict ? `${times} · ${segment.verdict}` : times),
      ),
      element("span", {}, segment.score?.toFixed(2) ?? ""),
    );
    made.style.top = `${HEIGHT * index}px`;
    return made;
  }

  function reveal(segment) {
    const top = HEIGHT * segments.indexOf(segment);
    if (top >= 0) box.scrollTop = clamp(box.scrollTop, top + HEIGHT - box.clientHeight, top);
    draw();
  }

  const neighbour = (by) => segments[clamp(segments.indexOf(state.selected) + by, 0, segments.length - 1)];

  box.onscroll = draw;
  new ResizeObserver(draw).observe(box);
  return { arrange, reveal, neighbour };
})();
