// Edits, their storage in the browser, and the label file that they make.

const review = (() => {
  const FIELDS = ["label", "start", "end", "verdict"];
  const history = [];
  // A key for each video, so that two tabs can work on one batch.
  const keyOf = (video) => `actdet ${data.key} ${video.id}`;
  const editable = (segment) => Object.fromEntries(FIELDS.map((name) => [name, segment[name]]));

  function load(video) {
    let stored = null;
    try {
      stored = JSON.parse(localStorage.getItem(keyOf(video)));
    } catch {
      return;
    }
    video.included = stored?.included ?? false;
    for (const [index, edit] of stored?.edits ?? []) {
      video.segments[index] = Object.assign(video.segments[index] ?? {}, edit);
    }
  }

  function store(video) {
    const edits = video.segments.flatMap((s, index) => (s.verdict ? [[index, s]] : []));
    try {
      localStorage.setItem(keyOf(video), JSON.stringify({ included: video.included, edits }));
    } catch {
      notify("This browser does not keep the edits. Save the labels before you leave the page.");
    }
  }

  function change(segment, changes) {
    const video = state.video;
    history.push({ video, segment, before: editable(segment), included: video.included });
    Object.assign(segment, { verdict: "accepted" }, changes);
    video.included = true;
    store(video);
  }

  function add(segment) {
    state.video.segments.push(segment);
    change(segment, {});
    history.at(-1).isNew = true;
    return segment;
  }

  function undo() {
    if (history.at(-1)?.video !== state.video) return state.selected;
    const { video, segment, before, included, isNew } = history.pop();
    if (isNew) video.segments.pop();
    Object.assign(segment, before);
    video.included = included;
    store(video);
    return isNew ? null : segment;
  }

  // A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
  function cell(value) {
    if (typeof value === "number") return String(Math.round(1000 * value) / 1000);
    const text = (value ?? "").replace(/^(?='*[=+\-@])/, "'");
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  }

  function rowsOf(video) {
    const kept = video.segments.filter((s) => s.verdict !== "rejected" && passesThreshold(s));
    kept.sort((a, b) => a.start - b.start);
    const rows = kept.map((s) => [video.id, s.label, s.start, s.end, s.subject, s.modifier]);
    // Without such a row, a quiet second half would look as if nobody had watched it.
    const isQuiet = !kept.some((segment) => segment.end >= video.duration / 2);
    const coded = video.coded ?? (isQuiet ? [[0, video.duration]] : []);
    for (const [start, end] of coded) {
      rows.push([video.id, "(coded)", start, Math.min(end, video.duration), "", ""]);
    }
    return rows;
  }

  function save() {
    const chosen = data.videos.filter((video) => video.included);
    const videos = chosen.length ? chosen : [state.video];
    const rows = videos.flatMap(rowsOf);
    const columns = rows.some((row) => row[4] || row[5]) ? 6 : 4;
    rows.unshift(["video", "label", "start_s", "end_s", "subject", "modifier"]);
    const text = rows.map((row) => `${row.slice(0, columns).map(cell).join(",")}\n`).join("");
    // Excel needs the mark to read anything but ASCII.
    const mark = /[^\0-\x7f]/.test(text) ? "\ufeff" : "";
    const href = URL.createObjectURL(new Blob([mark, text], { type: "text/csv" }));
    element("a", { href, download: "reviewed.csv" }).click();
    notify(
      `Saved reviewed.csv for ${videos.length} of ${data.videos.length} videos: ` +
        "what you accepted, and all else above the threshold that you did not reject.",
    );
  }

  return { load, change, add, undo, store, save };
})();
