// The scores as charts.

const charts = (() => {
  const percent = (share) => (100 * share).toFixed(1);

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

  // These come from the marks, and so agree with the index and the lists.
  function atThreshold(at) {
    const [right, wrong, missed] = marks.byKind(data.videos);
    const share = (name, others) => {
      const value = right.length / (right.length + others) || 0;
      return [name, value, percent(value)];
    };
    const counts = [right, wrong, missed].map(({ length }) => number(length));
    return [
      element(
        "h1",
        {},
        `At the threshold ${state.threshold.toFixed(2)}, with your edits and the filter`,
      ),
      element("p", {}, `${counts[0]} right, ${counts[1]} wrong and ${counts[2]} missed, ${at}.`),
      chart(
        "Precision and recall",
        [
          share("precision", wrong.length),
          share("recall", missed.length),
          share("F1", (wrong.length + missed.length) / 2),
        ],
        1,
      ),
      chart(
        "Wrong, by cause",
        [...Map.groupBy(wrong, (s) => s.cause)].map(([cause, { length }]) => [
          cause,
          length,
          number(length),
        ]),
      ),
    ];
  }

  function show() {
    const { average_map, average_map_interval, tiou, map, per_class, notes, diagnosis } =
      data.scores;
    const at = `at tIoU ${diagnosis.tiou}`;
    const spread = average_map_interval
      ? ` (95% interval ${average_map_interval.map(percent).join(" to ")})`
      : "";
    const of = (entries, row) =>
      Object.entries(entries).map(([name, entry]) => [name, ...row(entry)]);
    const byMap = (groups) =>
      of(groups, (g) => [g.map, `${percent(g.map)} on ${g.segments} segments`]);
    $("scores").replaceChildren(
      ...atThreshold(at),
      element("h1", {}, "The ranking of all guesses, whatever their score, before review"),
      element("p", {}, element("b", {}, `Average mAP ${percent(average_map)}`), `${spread}.`),
      element("p", {}, diagnosis.advice),
      ...notes.map((note) => element("p", { className: "quiet" }, note)),
      chart(
        "mAP by overlap",
        tiou.map((t, i) => [`tIoU ${t}`, map[i], percent(map[i])]),
        1,
      ),
      chart(
        `mAP that false positives cost, ${at}`,
        of(diagnosis.false_positives, (e) => [e.cost, percent(e.cost)]),
      ),
      chart(`mAP by length, ${at}`, byMap(diagnosis.by_length), 1),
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

  return { show };
})();
