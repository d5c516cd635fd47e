// The lanes under the video. Only what is in view is drawn, on one canvas.

const lanes = (() => {
  const AXIS = 20;
  const TOP = 38; // the checked time lies between the two
  const LOWEST = 22;
  const HIGHEST = 34;
  const PADDING = 3;
  const TRUTH = 5;
  const INSTANT = 4; // the width at which one is drawn
  const COLOURS = {
    guess: "37,99,235",
    wrong: "220,38,38",
    missed: "217,119,6",
    accepted: "13,148,136",
    rejected: "107,114,128",
  };
  const SIGNS = { right: "✓", wrong: "✗", missed: "missed" };
  const INK = "#111827";
  const GREY = "#6b7280";
  const TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
  const canvas = $("lanes");
  const scroller = $("scroller");
  const pen = canvas.getContext("2d");
  let rows = [];
  let first = new Set();
  let width = 0;
  let gutter = 0;
  let isDue = false;

  const xOf = (time) => gutter + ((time - state.from) / (state.to - state.from)) * (width - gutter);
  const timeAt = (x) => state.from + ((x - gutter) / (width - gutter)) * (state.to - state.from);
  const inView = (segment) => segment.end >= state.from && segment.start <= state.to;
  const rowHeight = () =>
    clamp(Math.floor((scroller.clientHeight - TOP) / rows.length), LOWEST, HIGHEST);
  const barHeight = () => rowHeight() - 2 * PADDING - (state.video.truth ? TRUTH : 0);

  // "axis", "checked" or a lane. The blank below the lanes belongs to the last one, which has no
  // label.
  function rowAt(y) {
    if (y < TOP) return y < AXIS ? "axis" : "checked";
    return rows[Math.floor((y - TOP + scroller.scrollTop) / rowHeight())] ?? rows.at(-1);
  }

  // The lanes that have segments now stay first, so that none jumps away from under an edit.
  function open() {
    first = new Set([...state.video.segments, ...(state.video.truth ?? [])].map(laneName));
    state.video.decoded ??= new Map(state.video.curves.map(([label, text]) => [label, atob(text)]));
    scroller.scrollTop = 0;
    show(0, Infinity);
  }

  function arrange() {
    const byName = new Map();
    const keys = ethogram.keys();
    const places = new Map([...keys.keys()].map((label, index) => [label, index]));
    const rowOf = ({ label, subject = "" }) => {
      const name = laneName({ label, subject });
      if (!byName.has(name)) byName.set(name, { name, label, subject, segments: [], truth: [] });
      return byName.get(name);
    };
    for (const segment of state.video.segments.filter(isShown)) {
      rowOf(segment).segments.push(segment);
    }
    for (const segment of (state.video.truth ?? []).filter(passesFilter)) {
      rowOf(segment).truth.push(segment);
    }
    const keyed = [...keys]
      .filter(([, key]) => key)
      .map(([label]) => ({ label, subject: state.subject }));
    [...keyed.filter(passesFilter), ...bouts.all(), { label: "", subject: state.subject }].forEach(
      rowOf,
    );

    const group = (row) => {
      if (!row.label) return 3;
      const isOfKey = state.subject && row.subject === state.subject && keys.get(row.label);
      if (isOfKey) return 0;
      return first.has(row.name) || !data.labels.includes(row.label) ? 1 : 2;
    };
    const place = (row) => places.get(row.label) ?? places.size;
    rows = [...byName.values()].sort(
      (a, b) => group(a) - group(b) || a.subject.localeCompare(b.subject) || place(a) - place(b),
    );
    // Short segments are drawn last, so that they lie on top.
    for (const row of rows) row.segments.sort((a, b) => b.end - b.start - (a.end - a.start));
    $("spacer").style.height = `${TOP + LOWEST * rows.length}px`;
    redraw();
  }

  function redraw() {
    width = scroller.clientWidth;
    gutter = Math.min(190, width / 3);
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  }

  function draw() {
    isDue = false;
    const height = scroller.clientHeight;
    const scale = devicePixelRatio;
    const step = rowHeight();
    Object.assign(canvas, { width: width * scale, height: height * scale });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    pen.scale(scale, scale);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    for (const [start, end] of state.video.checked) {
      fill(`rgba(${COLOURS.accepted},.07)`, start, end, TOP, height);
    }
    const highest = Math.floor(scroller.scrollTop / step);
    rows.slice(highest, highest + Math.ceil(height / step) + 1).forEach((row, index) => {
      drawRow(row, TOP + (highest + index) * step - scroller.scrollTop, step);
    });
    for (const [start, end] of state.video.lost) {
      fill("rgba(107,114,128,.3)", start, end, TOP, height);
      if (inView({ start, end })) {
        write("not readable", Math.max(xOf(start), gutter) + 4, height - 10, 90);
      }
    }
    for (const [start, end] of state.offered ? without([WHOLE_VIDEO], spanOf(state.offered)) : []) {
      fill("rgba(107,114,128,.16)", start, end, TOP, height);
    }
    drawAxis();
    drawChecked();
    fill(INK, state.time, state.time, 0, height);
  }

  function fill(style, start, end, top, height) {
    if (!inView({ start, end })) return;
    const left = Math.max(xOf(start), gutter);
    pen.fillStyle = style;
    pen.fillRect(
      Math.min(left, width - 1.5),
      top,
      Math.max(Math.min(xOf(end), width) - left, 1.5),
      height,
    );
  }

  const widthOf = (text) => pen.measureText(text).width;

  function fitted(text, room) {
    const letters = [...text].slice(0, 80);
    const shown = () => letters.join("") + (letters.length < [...text].length ? "…" : "");
    while (letters.length && widthOf(shown()) > room) letters.pop();
    return shown();
  }

  function write(text, x, y, room, colour = INK) {
    pen.fillStyle = colour;
    pen.fillText(fitted(text, room), x, y);
  }

  // A long subject gives way to the label. It keeps its end, which often tells it from others.
  function nameOf({ subject, label }, room) {
    const left = Math.max(room - widthOf(`: ${laneName({ label })}`), room / 2);
    const end = widthOf(subject) > left ? [...subject].slice(-4).join("") : "";
    return laneName({ subject: fitted(subject, left - widthOf(end)) + end, label });
  }

  // Each lies on top of all bars, in its own colour, at whichever end of its bar is still free.
  function drawMarks(segments, y) {
    const taken = [];
    for (const { mark, start, end } of segments.toSorted((a, b) => certainty(b) - certainty(a))) {
      const [left, right] = [Math.max(xOf(start), gutter) + 2, Math.min(xOf(end), width)];
      const size = widthOf(SIGNS[mark]) + 6;
      const isFree = (x) => taken.every(([from, to]) => x + size <= from || to <= x);
      const x = right - left >= size && [left, right - size].find(isFree);
      if (!x) continue;
      taken.push([x, x + size]);
      pen.fillStyle = `rgb(${COLOURS[mark] ?? COLOURS.guess})`;
      pen.fillRect(x, y - 7, size, 13);
      write(SIGNS[mark], x + 3, y, Infinity, "#fff");
    }
  }

  function drawRow(row, top, height) {
    const bout = bouts.all().find((own) => laneName(own) === row.name);
    const drag = dragging.current();
    const key = row.subject === state.subject && ethogram.keys().get(row.label);
    const middle = top + height / 2;
    pen.fillStyle = "#f3f4f6";
    pen.fillRect(0, top + height - 1, width, 1);
    if (key || bout) {
      pen.fillStyle = bout ? `rgb(${COLOURS.accepted})` : "#e5e7eb";
      pen.fillRect(8, middle - 8, 18, 16);
      write(key ? key.toUpperCase() : "", 13, middle + 1, 16, bout ? "#fff" : INK);
    }
    const isBlank = !row.label && !row.segments.length;
    write(
      isBlank ? "Drag here for a new label" : nameOf(row, gutter - 36),
      32,
      middle,
      gutter - 36,
      isBlank ? GREY : INK,
    );
    for (const segment of row.segments.filter(inView)) {
      if (!drag?.span || drag.segment?.id !== segment.id) drawSegment(segment, top + PADDING);
    }
    for (const span of [bout, drag?.row.name === row.name && drag.span].filter(Boolean)) {
      drawSegment({ ...span, verdict: "accepted" }, top + PADDING);
    }
    drawMarks(
      row.segments.filter((s) => s.mark && inView(s)),
      top + PADDING + barHeight() / 2 + 1,
    );
    for (const { start, end } of row.truth) {
      fill("#f59e0b", start, end, top + PADDING + barHeight() + 1, TRUTH - 1);
    }
    const { decoded, formerNames } = state.video;
    const label = decoded.has(row.label) ? row.label : (formerNames.get(row.label) ?? row.label);
    const curve = decoded.get(laneName({ ...row, label })) ?? decoded.get(label);
    if (curve) drawCurve(curve, top + PADDING);
  }

  // The span over which a guess is drawn, if its boundary intervals widen it.
  function fadedSpan({
    start,
    end,
    verdict,
    start_interval = [start, start],
    end_interval = [end, end],
  }) {
    const [early, sure] = start_interval;
    const [still, late] = end_interval;
    const isPlaced = early <= start && start <= sure && still <= end && end <= late;
    return !verdict && isPlaced && late - early > end - start ? { early, sure, still, late } : null;
  }

  function drawSegment(segment, top) {
    const { start, end, verdict, mark } = segment;
    const height = barHeight();
    const faded = fadedSpan(segment);
    const colour = (alpha) => `rgba(${COLOURS[verdict ?? mark] ?? COLOURS.guess},${alpha})`;
    const isFaint = verdict === "rejected" || (!verdict && mark === "missed");
    const opacity = isFaint ? 0.14 : verdict ? 0.7 : 0.2 + 0.45 * certainty(segment);
    if (faded && xOf(faded.late) - xOf(faded.early) > 6) {
      const { early, sure, still, late } = faded;
      const middle = (start + end) / 2;
      const shade = pen.createLinearGradient(xOf(early), 0, xOf(late), 0);
      const stops = [
        [early, 0],
        [Math.min(sure, middle), opacity],
        [Math.max(still, middle), opacity],
        [late, 0],
      ];
      for (const [time, alpha] of stops) {
        shade.addColorStop((time - early) / (late - early), colour(alpha));
      }
      fill(shade, early, late, top, height);
    } else if (isInstant(segment)) {
      const half = timeAt(xOf(start) + INSTANT / 2) - start;
      fill(colour(opacity + 0.3), start - half, end + half, top, height);
    } else {
      fill(colour(opacity), start, end, top, height);
    }
    const left = Math.max(xOf(start), gutter);
    const room = Math.min(xOf(end), width + 2) - left;
    // These lines show where to drag, and part segments that touch.
    if (verdict !== "rejected" && room > 5) {
      [start, end].forEach((time) => fill(colour(1), time, time, top, height));
    }
    if (segment === state.selected) {
      Object.assign(pen, { strokeStyle: INK, lineWidth: 1.5 });
      pen.strokeRect(left, top, room, height);
    }
  }

  function drawCurve(curve, top) {
    const step = state.video.duration / curve.length;
    const height = barHeight();
    const last = Math.min(Math.ceil(state.to / step), curve.length - 1);
    pen.beginPath();
    for (let index = Math.floor(state.from / step); index <= last; index++) {
      pen.lineTo(
        Math.max(xOf((index + 0.5) * step), gutter),
        top + height * (1 - curve.charCodeAt(index) / 255),
      );
    }
    Object.assign(pen, { strokeStyle: "rgba(17,24,39,.45)", lineWidth: 1 });
    pen.stroke();
  }

  function drawAxis() {
    pen.fillStyle = "#f9fafb";
    pen.fillRect(0, 0, width, TOP);
    const least = (80 * (state.to - state.from)) / (width - gutter);
    const tick = TICKS.find((length) => length >= least) ?? 3600 * Math.ceil(least / 3600);
    for (let count = Math.ceil(state.from / tick); count * tick < state.to; count++) {
      fill("#d1d5db", count * tick, count * tick, 4, AXIS - 4);
      write(clock(count * tick, tick < 1 ? 1 : 0), xOf(count * tick) + 5, AXIS / 2 + 1, 75, GREY);
    }
    write(clock(state.time, 3), 32, AXIS / 2 + 1, 90);
    if (state.video.truth) write("▬ true", gutter - 56, AXIS / 2 + 1, 56, `rgb(${COLOURS.missed})`);
  }

  function drawChecked() {
    const drag = dragging.current();
    const middle = (AXIS + TOP) / 2;
    let spans = state.video.checked;
    if (drag?.row === "checked" && drag.span) {
      spans = (drag.unchecks ? without : joined)(spans, spanOf(drag.span));
    }
    write("Checked time", 32, middle, gutter - 36, GREY);
    fill("#e5e7eb", ...WHOLE_VIDEO, AXIS + 2, TOP - AXIS - 4);
    if (!spans.length) {
      write(
        "Drag here over the time in which you have labelled all that happens",
        gutter + 6,
        middle + 1,
        width - gutter,
        GREY,
      );
    }
    for (const [start, end] of spans) {
      fill(`rgb(${COLOURS.accepted})`, start, end, AXIS + 2, TOP - AXIS - 4);
    }
  }

  function show(from, length) {
    const duration = state.video.duration;
    length = clamp(length, Math.min(25 * state.video.frame_s, duration), duration);
    state.from = clamp(from, 0, duration - length);
    state.to = state.from + length;
    $("pan").disabled = length >= duration;
    $("pan").value = state.from / (duration - length) || 0;
    redraw();
  }

  function zoom(factor, around = clamp(state.time, state.from, state.to)) {
    show(around - (around - state.from) * factor, (state.to - state.from) * factor);
  }

  function scrollTo(segment) {
    const top = rowHeight() * rows.findIndex((row) => row.name === laneName(segment));
    scroller.scrollTop = clamp(
      scroller.scrollTop,
      top + rowHeight() + TOP - scroller.clientHeight,
      top,
    );
  }

  function revealTime(time) {
    const length = state.to - state.from;
    if (time < state.from || time > state.to) show(time - length / 4, length);
    redraw();
  }

  scroller.onscroll = redraw;

  return { open, arrange, redraw, show, zoom, scrollTo, revealTime, xOf, timeAt, rowAt, fadedSpan };
})();
