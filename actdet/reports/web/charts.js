// The index of a batch, and the scores as charts.

const charts = (() => {
  const percent = (share) => (100 * share).toFixed(1);
  const SUGGESTIONS = 5;
  const MARKS = ["right", "wrong", "missed"];
  const hasGuesses = !data.is_labels && data.videos.some((video) => video.segments.length);

  const count = (segments, test) => number(segments.filter(test).length);

  function mainLabels(shown) {
    const seconds = new Map();
    for (const s of shown.filter((own) => own.verdict !== "rejected" && !own.isTrue)) {
      seconds.set(s.label, (seconds.get(s.label) ?? 0) + (isInstant(s) ? 1 : s.end - s.start));
    }
    return [...seconds]
      .sort((a, b) => b[1] - a[1])
      .slice(0, 3)
      .map(([label]) => label)
      .join(", ");
  }

  function checkedCell(video) {
    const checked = isChecked(video, WHOLE_VIDEO);
    const seconds = lengthOf(checkedSpans(video));
    const box = element("input", {
      type: "checkbox",
      checked,
      indeterminate: !checked && seconds > 0,
    });
    Object.assign(box, {
      ariaLabel: `${video.id} is checked`,
      onchange: () => (checked ? checking.uncheck : checking.check)(video, WHOLE_VIDEO),
    });
    return element("label", {}, box, box.indeterminate ? ` ${clock(seconds, 0)}` : "");
  }

  function indexRow(video, place) {
    const shown = video.segments.filter(isShown);
    // The errors are the detector's, so edits do not change them.
    const given = video.given.filter(
      (segment) => passesThreshold(segment) && passesFilter(segment),
    );
    return tableRow([
      element("a", { href: `#${place}` }, video.id),
      clock(video.duration, 0) + (video.lost.length ? " (partly unreadable)" : ""),
      ...(data.tiou
        ? MARKS.map((mark) => (video.truth ? count(given, (s) => markOf(s) === mark) : ""))
        : []),
      ...(hasGuesses ? [count(shown, (segment) => isUndecided(segment, video))] : []),
      count(shown, isAccepted),
      checkedCell(video),
      mainLabels(shown),
    ]);
  }

  function suggestion(stretch) {
    const link = element(
      "button",
      { className: "link", onclick: () => offers.open(stretch) },
      `${stretch.video.id}, ${timesOf(stretch)}`,
    );
    return element("li", {}, link, element("span", { className: "quiet" }, ` ${stretch.reason}`));
  }

  function index() {
    const marks = data.tiou ? ["Right", "Wrong", "Missed"] : [];
    const guesses = hasGuesses ? ["Undecided"] : [];
    $("index-head").replaceChildren(
      tableRow(
        ["Video", "Length", ...marks, ...guesses, "Accepted", "Checked", "Main labels"],
        "th",
      ),
    );
    $("index-rows").replaceChildren();
    data.videos.forEach((video, place) => $("index-rows").append(indexRow(video, place)));
    $("suggestions").replaceChildren(
      ...(data.tiou ? [] : offers.best(SUGGESTIONS)).map(suggestion),
    );
    $("suggested").hidden = !$("suggestions").children.length;
  }

  // Each row is [name, value, text]. A bar is full at `top`, or else at the largest value.
  function chart(title, rows, top = Math.max(1e-9, ...rows.map(([, value]) => value))) {
    const bars = rows.map(([name, value, text]) => {
      const bar = element("div", { className: "meter" });
      bar.style.width = `${(100 * value) / top}%`;
      return Object.assign(tableRow([name, bar, text]), { title: name });
    });
    const parts = [element("h2", {}, title), element("table", {}, ...bars)];
    return rows.length ? element("section", {}, ...parts) : "";
  }

  function scores() {
    const {
      average_map,
      average_map_interval,
      tiou,
      map,
      at_threshold,
      per_class,
      notes,
      diagnosis,
    } = data.scores;
    const at = `at tIoU ${diagnosis.tiou}`;
    const column = tiou.indexOf(diagnosis.tiou);
    const spread = average_map_interval
      ? ` (95% interval ${average_map_interval.map(percent).join(" to ")})`
      : "";
    const of = (entries, row) =>
      Object.entries(entries).map(([name, entry]) => [name, ...row(entry)]);
    const byMap = (groups) =>
      of(groups, (g) => [g.map, `${percent(g.map)} on ${g.segments} segments`]);
    $("scores").replaceChildren(
      element(
        "p",
        {},
        element("b", {}, `Average mAP ${percent(average_map)}`),
        `${spread}, of the timeline before review.`,
      ),
      element("p", {}, diagnosis.advice),
      ...notes.map((note) => element("p", { className: "quiet" }, note)),
      chart(
        "mAP by overlap",
        tiou.map((t, i) => [`tIoU ${t}`, map[i], percent(map[i])]),
        1,
      ),
      chart(
        `All segments, ${at}`,
        of(at_threshold, (values) => [values[column], percent(values[column])]),
        1,
      ),
      chart(
        `mAP that false positives cost, ${at}`,
        of(diagnosis.false_positives, (e) => [
          e.cost,
          `${percent(e.cost)} from ${e.count} segments`,
        ]),
      ),
      chart(
        "Missed, by length",
        of(diagnosis.by_length, (g) => [g.missed / g.segments, `${g.missed} of ${g.segments}`]),
        1,
      ),
      chart(
        "Confused: true → found",
        diagnosis.confusions.map((c) => [`${c.true} → ${c.found}`, c.count, String(c.count)]),
      ),
      chart(
        "Average precision by label",
        of(per_class, (c) => [c.average_ap, `${percent(c.average_ap)} on ${c.segments} segments`]),
        1,
      ),
      chart(`mAP by the labels' duration, ${at}`, byMap(diagnosis.by_duration), 1),
      chart(`mAP by concurrency, ${at}`, byMap(diagnosis.by_concurrency), 1),
    );
  }

  return { index, scores };
})();
