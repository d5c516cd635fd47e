// The person's edits. Each is stored under a key of its own, so that no tab overwrites another's.
// Replaying a video's log gives its `segments` and `checked` spans. The labels' keys have a log too.
//
// An edit is { said, page, base, renamed, segments, spans, isChecked, labels }. `said` is its line
// on the screen. It holds its segments whole, so that it also makes sense in a report of other
// detections. A `base` is a file's labels, which replace all that came before. `cells` are
// those of its other columns.

const edits = (() => {
  // Each is followed by the key of a log, and by a stamp that sorts by time.
  const [DONE, UNDONE] = ["actdet edit ", "actdet undone "];
  const ownStamps = [];
  let latest = 0;

  const logs = () => [...data.videos, ethogram.log];
  const keyOf = (prefix, log, stamp) => `${prefix}${log.key} ${stamp}`;
  const randomId = () => Math.random().toString(36).slice(2, 10);
  const storedFields = ({ id, verdict, label, start, end, subject = "", modifier, cells }) => ({
    id,
    verdict,
    label,
    start,
    end,
    subject,
    modifier,
    cells,
  });

  function newStamp() {
    latest = Math.max(Date.now(), latest + 1);
    return `${latest}-${randomId()}`;
  }

  // Sets aside what the timeline says of a video, on which the edits are replayed.
  function prepare(video) {
    const verdict = data.is_labels ? "accepted" : undefined;
    const seen = new Map();
    video.given = video.segments.map((s) => {
      const earlier = seen.get(identity(s)) ?? 0;
      seen.set(identity(s), earlier + 1);
      return { ...s, id: identity(s) + (earlier || ""), verdict };
    });
    video.truth?.forEach((s, index) => Object.assign(s, { id: index, isTrue: true }));
    const spans = video.coded ?? [WHOLE_VIDEO];
    if (data.is_labels) {
      video.file = {
        segments: video.given.map(storedFields),
        spans,
        isChecked: true,
        cells: video.cells,
      };
    }
    importFromRelease3(video);
  }

  // Release 0.3.0 stored the edited segments by their number in the timeline.
  function importFromRelease3(video) {
    const key = `actdet ${data.key} ${video.id}`;
    const earlier = storage.get(key);
    if (!earlier?.edits.length) return;
    const segments = earlier.edits.map(([index, segment]) =>
      storedFields({ ...segment, id: video.given[index]?.id ?? randomId() }),
    );
    storage.set(keyOf(DONE, video, newStamp()), { segments, base: video.file });
    if (!storage.hasFailed()) storage.remove(key);
  }

  // The entries [log, edit, stamp] of this report under the prefix. Each log's are in order.
  function stored(prefix) {
    const byKey = new Map(logs().map((log) => [log.key, log]));
    return storage.keys(prefix).flatMap((key) => {
      const [logKey, stamp] = key.slice(prefix.length).split(" ");
      const edit = byKey.has(logKey) && storage.get(key);
      latest = Math.max(latest, parseInt(stamp));
      return edit ? [[byKey.get(logKey), edit, stamp]] : [];
    });
  }

  const entriesOf = (some) =>
    some.flatMap((log) => [...(log.edits ?? [])].map(([stamp, edit]) => [log, edit, stamp]));
  const stampsOf = (entries) => entries.map(([, , stamp]) => stamp).sort();
  const baseStamps = () => stampsOf(entriesOf(data.videos).filter(([, edit]) => edit.base)).join();

  function load() {
    const basesBefore = baseStamps();
    for (const log of logs()) log.edits = new Map();
    for (const [log, edit, stamp] of stored(DONE)) log.edits.set(stamp, edit);
    // This tab's history is of labels that another tab has replaced.
    if (baseStamps() !== basesBefore) ownStamps.length = 0;
    if (data.is_labels) resuming.settle();
    data.videos.forEach(replay);
  }

  function replay(video) {
    const given = new Map(video.given.map((segment) => [segment.id, segment]));
    // A file's labels count only as a base. Guesses are always there.
    const segments = new Map(data.is_labels ? [] : given);
    const log = video.showsFile ? [{ base: video.file }] : [...video.edits.values()];
    const first = Math.max(
      log.findLastIndex((edit) => edit.base),
      0,
    );
    // A file says nothing of rejected guesses, so those outlast a base.
    for (const { id, verdict } of log.slice(0, first).flatMap((edit) => edit.segments ?? [])) {
      const guess = segments.has(id) && given.get(id);
      if (guess) segments.set(id, verdict === "rejected" ? { ...guess, verdict } : guess);
    }
    // A segment that was drawn in another report gets its picture and its notes from the file.
    function put(segment) {
      const inFile = data.is_labels && (given.get(segment.id) ?? given.get(identity(segment)));
      const { picture, cells } = inFile || {};
      segments.set(segment.id, {
        ...segments.get(segment.id),
        ...segment,
        ...(inFile && { picture, cells }),
      });
    }
    Object.assign(video, { checked: [], checkedInParts: [], formerNames: new Map() });
    video.cells = (video.file ?? log[first]?.base)?.cells ?? { all: {} };
    for (const edit of [log[first]?.base, ...log.slice(first)].filter(Boolean)) {
      if (edit.renamed) {
        const [from, to] = edit.renamed;
        video.formerNames.set(to, video.formerNames.get(from) ?? from);
        for (const s of segments.values()) if (s.label === from) put({ ...s, label: to });
      }
      edit.segments?.forEach(put);
      if (edit.isChecked && covers(edit.spans, { start: 0, end: WHOLE_VIDEO[1] })) {
        video.checkedInParts = video.checked;
      }
      video.checked = (edit.spans ?? []).reduce(edit.isChecked ? joined : without, video.checked);
    }
    // A rejection is of interest only while its segment is part of the timeline.
    const kept = [...segments.values()].filter(
      (s) => isAccepted(s) || (s.verdict !== "deleted" && given.has(s.id)),
    );
    const shown = withoutRepeats(video, kept);
    video.repeats = kept.length - shown.length;
    video.segments = [...shown, ...(video.truth ?? []).filter((segment) => segment.counts)];
  }

  // In checked time, a new detector's guess at what the person has labelled could only double it.
  function withoutRepeats(video, segments) {
    if (data.tiou || !video.checked.length) return segments;
    const accepted = Map.groupBy(segments.filter(isAccepted), laneName);
    const isRepeat = (s) =>
      covers(video.checked, s) &&
      accepted.get(laneName(s))?.some((own) => overlaps(own, spanOf(s)));
    return segments.filter((segment) => segment.verdict || !isRepeat(segment));
  }

  // Each entry is [log, edit]. They share a stamp, and so are undone together.
  function apply(entries) {
    const isOnFile = entries.some(([, edit]) => edit.base || edit.isAnswer);
    if (!isOnFile && entries.some(([log]) => log !== ethogram.log)) storeFile();
    const stamp = newStamp();
    // A base must not be undone from under another tab's later edits.
    if (!isOnFile) ownStamps.push(stamp);
    for (const [log, edit] of entries) {
      log.edits.set(stamp, Object.assign(edit, { page: log.page }));
      storage.set(keyOf(DONE, log, stamp), edit);
      log.showsFile = false;
      if (log !== ethogram.log) replay(log);
    }
  }

  const remove = (prefix, entries) =>
    entries.forEach(([log, , stamp]) => storage.remove(keyOf(prefix, log, stamp)));

  // For all videos at once, or a later report would mix the file with older labels.
  function storeFile() {
    const videos = data.videos.filter((video) => video.showsFile);
    if (!videos.length) return;
    remove(UNDONE, stored(UNDONE));
    apply(videos.map((video) => [video, { base: video.file, said: "Took the file's labels" }]));
  }

  // This is the only way to change a label, so none changes without its line.
  function makeAll(said, entries) {
    remove(UNDONE, stored(UNDONE));
    apply(
      entries.map(([log, edit]) => [
        log,
        { ...edit, segments: edit.segments?.map(storedFields), said },
      ]),
    );
    ethogram.keepWith(entries.map(([log]) => log));
    notify(`${said}.`);
    refreshAfterEdit();
  }

  const make = (video, said, edit) =>
    makeAll(data.videos.length > 1 ? `${said}, in ${video.id}` : said, [[video, edit]]);
  const current = (id, video = state.video) => video.segments.find((segment) => segment.id === id);

  function lineFor(before, after, verdict) {
    const verb = { accepted: "Accepted", rejected: "Rejected", deleted: "Deleted" }[verdict];
    if (verb || !before) return `${verb ?? "Added"} ${described(after)}`;
    const [how, what] =
      caption(before) === caption(after) ? ["Moved", timesOf] : ["Changed", caption];
    return `${how} ${described(before)}, to ${what(after)}${isAccepted(before) ? "" : ", and accepted it"}`;
  }

  // Editing a guess accepts it. Returns the segment as it is afterwards.
  function change(segment, changes, video = state.video) {
    const id = segment.id ?? randomId();
    const before = current(id, video);
    const after = { ...(before ?? segment), id, verdict: "accepted", ...changes };
    make(video, lineFor(before, after, changes.verdict), { segments: [after] });
    return current(id, video);
  }

  const withStamp = (entries, wanted = stampsOf(entries).at(-1)) =>
    entries.filter(([, , stamp]) => stamp === wanted);
  const undoable = () => entriesOf(logs().filter((log) => !log.showsFile));

  // Takes back this tab's last edit, or else the last of all, and returns its entries.
  function undo() {
    const all = undoable();
    const stamps = new Set(stampsOf(all));
    const entries = withStamp(
      all,
      ownStamps.findLast((own) => stamps.has(own)),
    );
    const undoneAt = newStamp();
    remove(DONE, entries);
    for (const [log, edit, stamp] of entries) {
      log.edits.delete(stamp);
      storage.set(keyOf(UNDONE, log, undoneAt), edit);
      if (log !== ethogram.log) replay(log);
    }
    return entries;
  }

  function redo() {
    const entries = withStamp(stored(UNDONE).filter(([log, edit]) => edit.base || !log.showsFile));
    remove(UNDONE, entries);
    if (entries.length) apply(entries);
    return entries;
  }

  function discard(video) {
    for (const prefix of [DONE, UNDONE])
      storage.keys(keyOf(prefix, video, "")).forEach(storage.remove);
    notify(`Discarded all edits of ${video.id}.`);
    loadEdits();
  }

  return {
    isKey: (key) => key.startsWith(DONE),
    lastSaid: () => withStamp(entriesOf(logs()))[0]?.[1].said,
    prepare,
    load,
    replay,
    make,
    makeAll,
    storeFile,
    change,
    current,
    undo,
    redo,
    discard,
  };
})();
