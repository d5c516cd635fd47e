// The file of labels. It depends on the edits alone, and never on the threshold or the filter.

const saving = (() => {
  const FILE = "reviewed.csv";
  const MOST_LINES_SHOWN = 200;
  const SAVED_KEY = `actdet saved ${data.videos[0].key}`;
  let isSaved = true;

  function contentOf(video) {
    const accepted = video.segments.filter(isAccepted);
    const segments = accepted.filter(isNamed);
    // Movement needs no label of its own where another segment names it.
    const unnamed = accepted
      .filter((s) => !isNamed(s))
      .map((s) => (s.label ? segments : []).map(spanOf).reduce(without, [spanOf(s)]))
      .filter((spans) => spans.length);
    segments.sort(
      (a, b) => a.start - b.start || a.end - b.end || (caption(a) < caption(b) ? -1 : 1),
    );
    // Something happens in a segment without a label, so its time must not pass for background.
    const coded = unnamed
      .flat()
      .reduce(without, video.has_duration ? checkedSpans(video) : video.checked);
    return { video, segments, unnamed, coded, isWritten: segments.length + coded.length > 0 };
  }

  function rowsOf({ video, segments, coded }, columns) {
    const shared = new Map(Object.entries(video.cells.all));
    const row = ({ label, start, end, subject, modifier, cells }) => [
      ...[video.id, label, start, end, subject, modifier],
      ...columns.map(
        (title) => new Map(Object.entries(cells || {})).get(title) || shared.get(title),
      ),
    ];
    const marks = (label, spans) =>
      spans.map(([start, end], index) =>
        row({
          label,
          start,
          end: end < WHOLE_VIDEO[1] ? end : "",
          cells: !index && video.cells[label],
        }),
      );
    return [
      ...segments.map(row),
      // Without any such row, the whole video would count as checked.
      ...marks("(coded)", coded.length ? coded : [[0, 0]]),
      ...(data.is_labels
        ? [...marks("(ambiguous)", video.ambiguous), ...marks("(unreadable)", video.lost)]
        : []),
    ];
  }

  // A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
  function cell(value = "") {
    if (typeof value === "number") return String(Number(value.toFixed(6)));
    const text = value.replace(/^(?='*[=+\-@])/, "'");
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  }

  function linesOf(contents) {
    const columns = [...new Set(contents.flatMap(({ video }) => Object.keys(video.cells.all)))];
    const rows = contents.flatMap((content) => (content.isWritten ? rowsOf(content, columns) : []));
    const header = ["video", "label", "start_s", "end_s", "subject", "modifier", ...columns];
    const unused = rows.some((row) => row[4] || row[5]) ? 0 : 2;
    return [header, ...rows].map((row) => `${row.toSpliced(4, unused).map(cell).join(",")}\n`);
  }

  // FNV-1a. The text itself could fill the browser's storage.
  function hash(text) {
    let value = 0x811c9dc5;
    for (let index = 0; index < text.length; index++) {
      value = Math.imul(value ^ text.charCodeAt(index), 0x01000193);
    }
    return value;
  }

  // Maps each row that would be saved to its words for the person.
  function describedRows(video) {
    const { segments, coded } = contentOf(video);
    const withNotes = (s) =>
      [caption(s), ...Object.values(s.cells ?? {}).filter(Boolean)].join(" / ");
    const row = (name, [start, end], ...cells) => [
      [start, end, ...cells].map((value) => cell(value)).join(),
      `${name} ${clock(start, 3)} – ${clock(Math.min(end, video.duration), 3)}`,
    ];
    return new Map([
      ...segments.map((s) => row(withNotes(s), spanOf(s), s.label, s.subject, s.modifier)),
      ...coded.map((span) => row("checked time", span)),
    ]);
  }

  function showStatus() {
    const lines = linesOf(data.videos.map(contentOf));
    const saved = storage.get(SAVED_KEY);
    const isRunning = bouts.isRunning();
    const isSame = !isRunning && saved === hash(lines.join(""));
    isSaved =
      isSame || !(isRunning || data.videos.some((video) => video.edits.size && !video.showsFile));
    $("status").textContent = isSame ? "Saved" : isSaved ? "" : "Not saved";
  }

  function download(text) {
    // Excel needs the mark to read anything but ASCII.
    const mark = /[^\0-\x7f]/.test(text) ? "\ufeff" : "";
    const href = `data:text/csv;charset=utf-8,${encodeURIComponent(mark + text.toWellFormed())}`;
    element("a", { href, download: FILE }).click();
    storage.set(SAVED_KEY, hash(text));
    edits.storeFile(); // what has been saved is where the next report of these videos goes on
    showStatus();
  }

  function summaryRow({ video, segments, coded }) {
    const seconds = lengthOf(without(coded, [video.duration, Infinity]));
    const checked =
      seconds >= video.duration - video.frame_s / 2
        ? "all"
        : seconds
          ? `${clock(seconds)} of ${clock(video.duration)}`
          : "none";
    return tableRow([
      video.id,
      segments.length ? number(segments.length) : "none: nothing happens",
      checked,
    ]);
  }

  function countOverlaps(inOrder) {
    const ends = new Map();
    return inOrder.filter((segment) => {
      const end = ends.get(laneName(segment)) ?? 0;
      ends.set(laneName(segment), Math.max(end, segment.end));
      return segment.start < end;
    }).length;
  }

  function notesOn(contents) {
    const inVideo =
      (test) =>
      ({ video }) =>
        video.segments.filter((s) => test(s, video)).length;
    const among = (test) => (content) => content.segments.filter((s) => test(s, content)).length;
    const hasSubjects = contents.some(among((segment) => segment.subject));
    // Each row counts something in a video, and says it of one and of many.
    const notes = [
      [
        among((s, { coded }) => !coded.some((span) => overlaps(s, span))),
        "segment lies",
        "segments lie",
        "outside checked time, where only a search by example can use segments. For training and summaries, mark " +
          "the time in which you have labelled all that happens as checked",
      ],
      [
        ({ unnamed }) => unnamed.length,
        "segment has",
        "segments have",
        'no label, or only "unknown action", so that time will be left out',
      ],
      [
        ({ segments }) => countOverlaps(segments),
        "segment overlaps",
        "segments overlap",
        "an earlier one of the same label and subject",
      ],
      [
        among((s) => hasSubjects && !s.subject),
        "segment has",
        "segments have",
        "no subject, although others have one",
      ],
      [inVideo(isUndecided), "guess is", "guesses are", "undecided, and will be left out"],
      [
        inVideo(isLeftOut),
        "guess lies",
        "guesses lie",
        "in checked time, but only those that you accept are saved",
      ],
      [
        among((s) => !passesFilter(s)),
        "segment",
        "segments",
        "that the filter hides will be saved too",
      ],
      [
        ({ isWritten }) => !isWritten,
        "video has",
        "videos have",
        "nothing to save, and will be left out",
      ],
    ];
    return notes.flatMap(([countIn, one, many, rest]) => {
      const counts = contents.map(countIn);
      const total = counts.reduce((sum, count) => sum + count, 0);
      const names = contents.filter((_, index) => counts[index]).map(({ video }) => video.id);
      return total
        ? [
            `${counted(total, one, many)} ${rest}${contents.length > 1 ? ` (${listed(names, 3)})` : ""}.`,
          ]
        : [];
    });
  }

  // What is probably a slip in a file of labels.
  function oddities() {
    const twins = ["subject", "label"].flatMap((field) => {
      const names = new Set(acceptedSegments().map((segment) => segment[field] ?? ""));
      return [...Map.groupBy(names, (name) => name.toLowerCase()).values()]
        .filter((alike) => alike.length > 1)
        .map(
          (alike) => `The ${field}s ${alike.join(" and ")} differ only in case, and count apart.`,
        );
    });
    const late = data.videos.flatMap(({ id, segments, has_duration, duration, frame_s }) =>
      segments
        .filter((s) => has_duration && isAccepted(s) && s.end > duration + frame_s)
        .map((s) => `${described(s)} reaches past the end of ${id}, at ${clock(duration)}.`),
    );
    return [...twins.slice(0, 3), ...late.slice(0, 3)];
  }

  function labelCounts(contents) {
    const byLabel = Map.groupBy(
      contents.flatMap(({ segments }) => segments),
      (segment) => segment.label,
    );
    const counts = [...byLabel]
      .map(([label, segments]) => `${label} (${number(segments.length)})`)
      .sort();
    return counts.length ? [`Labels: ${listed(counts, 30)}.`] : [];
  }

  function preview() {
    const ended = review.finish();
    player.pause();
    const contents = data.videos.map(contentOf);
    const written = contents.filter((content) => content.isWritten);
    if (!written.length) {
      const advice =
        "The file holds only the segments that you accept or draw, and the time that you mark as checked.";
      return showDialog("There is nothing to save yet", [advice, ...notesOn(contents)], {
        "Go back": null,
      });
    }
    const lines = linesOf(contents);
    const more = lines.length > MOST_LINES_SHOWN ? "…" : "";
    showDialog(
      `What ${FILE} will hold`,
      [
        ...labelCounts(written),
        ...ended,
        ...oddities(),
        ...notesOn(contents),
        ...(data.videos.some((video) => video.truth)
          ? ["The true labels, in orange, are not part of this file."]
          : []),
        element(
          "table",
          {},
          tableRow(["Video", "Segments", "Checked time"], "th"),
          ...written.map(summaryRow),
        ),
        element(
          "details",
          {},
          element("summary", {}, counted(lines.length - 1, "row")),
          element("pre", {}, lines.slice(0, MOST_LINES_SHOWN).join("") + more),
        ),
      ],
      { "Go back": null, Download: () => download(lines.join("")) },
    );
  }

  addEventListener("beforeunload", (event) => {
    review.finish();
    if (storage.hasFailed() && !isSaved) event.preventDefault();
  });
  // Phones close a page without the event above.
  addEventListener("pagehide", () => review.finish());

  return {
    preview,
    oddities,
    showStatus,
    hash,
    describedRows,
    hasLabels: (video) => contentOf(video).isWritten,
  };
})();
