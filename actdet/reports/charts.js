// The index of a batch, and the scores as charts.

const charts = (() => {
  const percent = (share) => (100 * share).toFixed(1);
  const cells = (...contents) => element("tr", {}, ...contents.map((content) => element("td", {}, content)));

  function indexRow(video, number) {
    const shown = shownIn(video), seconds = new Map();
    for (const s of shown) {
      if (s.verdict !== "rejected") seconds.set(s.label, (seconds.get(s.label) ?? 0) + s.end - s.start);
    }
    const mostly = [...seconds].sort((a, b) => b[1] - a[1]).slice(0, 3).map(([label]) => label);
    const onchange = ({ target }) => {
      video.included = target.checked;
      review.store(video);
    };
    return cells(
      element("a", { href: `#${number}` }, video.id),
      clock(video.duration, false) + (video.lost.length ? " (partly unreadable)" : ""),
      shown.length.toLocaleString("en"),
      shown.filter((segment) => segment.verdict).length.toLocaleString("en"),
      element("input", { type: "checkbox", checked: video.included, ariaLabel: "In saved labels", onchange }),
      mostly.join(", "),
    );
  }

  function index() {
    $("index-rows").replaceChildren();
    data.videos.forEach((video, number) => $("index-rows").append(indexRow(video, number)));
  }

  // Each row is [name, value, text]. A bar is full at `top`, or else at the largest value.
  function chart(title, rows, top = Math.max(1e-9, ...rows.map(([, value]) => value))) {
    const bars = rows.map(([name, value, text]) => {
      const bar = element("div", { className: "meter" });
      bar.style.width = `${(100 * value) / top}%`;
      return Object.assign(cells(name, bar, text), { title: name });
    });
    const parts = [element("h2", {}, title), element("table", {}, ...bars)];
    return rows.length ? element("section", {}, ...parts) : "";
  }

  function scores() {
    const { average_map, average_map_interval, tiou, map, at_threshold, per_class, notes, diagnosis } = data.scores;
    const at = `at tIoU ${diagnosis.tiou}`, column = tiou.indexOf(diagnosis.tiou);
    const spread = average_map_interval ? ` (95% interval ${average_map_interval.map(percent).join(" to ")})` : "";
    const of = (entries, row) => Object.entries(entries).map(([name, entry]) => [name, ...row(entry)]);
    const byMap = (groups) => of(groups, (g) => [g.map, `${percent(g.map)} on ${g.segments} segments`]);
    $("scores").replaceChildren(
      element("p", {}, element("b", {}, `Average mAP ${percent(average_map)}`), `${spread}, of the timeline before review.`),
      element("p", {}, diagnosis.advice),
      ...notes.map((note) => element("p", { className: "quiet" }, note)),
      chart("mAP by overlap", tiou.map((t, i) => [`tIoU ${t}`, map[i], percent(map[i])]), 1),
      chart(`All segments, ${at}`, of(at_threshold, (values) => [values[column], percent(values[column])]), 1),
      chart(
        `mAP that false positives cost, ${at}`,
        of(diagnosis.false_positives, (e) => [e.cost, `${percent(e.cost)} from ${e.count} segments`]),
      ),
      chart("Missed, by length", of(diagnosis.by_length, (g) => [g.missed / g.segments, `${g.missed} of ${g.segments}`]), 1),
      chart("Confused: true → found", diagnosis.confusions.map((c) => [`${c.true} → ${c.found}`, c.count, String(c.count)])),
      chart("Average precision by label", of(per_class, (c) => [c.average_ap, `${percent(c.average_ap)} on ${c.segments} segments`]), 1),
      chart(`mAP by the labels' duration, ${at}`, byMap(diagnosis.by_duration), 1),
      chart(`mAP by concurrency, ${at}`, byMap(diagnosis.by_concurrency), 1),
    );
  }

  return { index, scores };
})();
