// The index of a batch: a table of its videos, and what is worth labelling next.

const index = (() => {
  const SUGGESTIONS = 5;
  const hasGuesses = !data.is_labels && data.videos.some((video) => video.segments.length);
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const count = (test) => (video) =>
    video.segments.filter((s) => isShown(s) && test(s, video)).length;
  const whole = (seconds) => clock(seconds, 0);
  const order = { title: null, sign: 1 };

  function mainLabels({ segments }) {
    const seconds = new Map();
    for (const s of segments.filter(
      (own) => isShown(own) && own.verdict !== "rejected" && !own.isTrue,
    )) {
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

  const marked = (title) => ({
    title,
    value: (video) => (video.truth ? count((s) => s.mark === title.toLowerCase())(video) : null),
  });
  // A column is sorted and summed by its `value`.
  const COLUMNS = [
    {
      title: "Video",
      value: (video) => video.id,
      cell: (video) => element("a", { href: `#${data.videos.indexOf(video)}` }, video.id),
      total: () => counted(data.videos.length, "video"),
    },
    {
      title: "Length",
      value: (video) => video.duration,
      cell: (video) => whole(video.duration) + (video.lost.length ? " (partly unreadable)" : ""),
      total: whole,
    },
    ...(data.tiou ? ["Right", "Wrong", "Missed"].map(marked) : []),
    hasGuesses && { title: "Undecided", value: count(isUndecided) },
    hasGuesses && { title: "Hidden", value: (video) => sum(hiddenIn(video).map(([n]) => n)) },
    { title: "Accepted", value: count(isAccepted) },
    {
      title: "Checked",
      value: (video) => lengthOf(checkedSpans(video)),
      cell: checkedCell,
      total: whole,
    },
    { title: "Main labels", value: mainLabels, total: () => "" },
  ].filter(Boolean);

  const byText = new Intl.Collator("en", { numeric: true }).compare;
  const compare = (a, b) => (typeof a === "string" ? byText(a, b) : a - b);
  const textOf = (value) => (typeof value === "number" ? number(value) : (value ?? ""));

  // Numbers start with the largest.
  function heading({ title, value }) {
    function onclick() {
      const first = typeof value(data.videos[0]) === "string" ? 1 : -1;
      Object.assign(order, { title, sign: order.title === title ? -order.sign : first });
      show();
    }
    const ariaSort = order.title === title ? (order.sign > 0 ? "ascending" : "descending") : null;
    return element("th", { ariaSort }, element("button", { onclick }, title));
  }

  function suggestion(stretch) {
    const link = element(
      "button",
      { className: "link", onclick: () => offers.open(stretch) },
      `${stretch.video.id}, ${timesOf(stretch)}`,
    );
    return element("li", {}, link, element("span", { className: "quiet" }, ` ${stretch.reason}`));
  }

  function show() {
    const rows = data.videos.map((video) => ({
      video,
      values: COLUMNS.map(({ value }) => value(video)),
    }));
    const sorted = COLUMNS.findIndex(({ title }) => title === order.title);
    if (sorted >= 0) rows.sort((a, b) => order.sign * compare(a.values[sorted], b.values[sorted]));
    $("index-head").replaceChildren(element("tr", {}, ...COLUMNS.map(heading)));
    $("index-rows").replaceChildren();
    for (const { video, values } of rows) {
      $("index-rows").append(
        tableRow(COLUMNS.map(({ cell }, i) => cell?.(video) ?? textOf(values[i]))),
      );
    }
    $("index-total").replaceChildren(
      tableRow(
        COLUMNS.map(({ total = number }, i) => total(sum(rows.map(({ values }) => values[i])))),
      ),
    );
    $("suggestions").replaceChildren(
      ...(data.tiou ? [] : offers.best(SUGGESTIONS)).map(suggestion),
    );
    $("suggested").hidden = !$("suggestions").children.length;
  }

  return { show };
})();
