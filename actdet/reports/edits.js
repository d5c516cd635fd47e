// The person's edits. Each is stored under a key of its own, so that no tab overwrites another's,
// and replaying them in order gives a video's `segments` and its `checked` spans.
//
// An edit is { segments, spans, isChecked }. It holds its segments whole, so that it also makes sense
// in a report of other detections. A video's `log` names its edits: that is the key of its content,
// or the version of the labels from which they start.

const edits = (() => {
  const PREFIX = "actdet edit "; // then the log, and a stamp that sorts by time
  const ORIGIN = "actdet origin "; // then a version that was saved. It holds the key of its last edit
  const BASE = "0"; // the stamp of the labels from which a log starts
  const ownStamps = [], undone = [];
  let latest = 0;

  const keyOf = (video, stamp) => `${PREFIX}${video.log} ${stamp}`;
  const partsOf = (key) => key.slice(PREFIX.length).split(" ");
  const lastKeyOf = (video) => keyOf(video, [...video.edits.keys()].at(-1));
  const randomId = () => Math.random().toString(36).slice(2, 10);
  const identity = (s) => JSON.stringify([s.label, s.start, s.end, s.subject || null, s.modifier]);
  const storedFields = ({ id, verdict, label, start, end, subject = "", modifier }) =>
    ({ id, verdict, label, start, end, subject, modifier });

  function newStamp() {
    latest = Math.max(Date.now(), latest + 1);
    return `${latest}-${randomId()}`;
  }

  // Sets aside what the timeline says of a video, on which the edits are replayed.
  function prepare(video) {
    const found = video.segments.map((s) => ({ ...s, id: identity(s), verdict: data.is_labels ? "accepted" : undefined }));
    const truth = (video.truth ?? []).map((s) => ({ ...s, id: `true${identity(s)}`, isTrue: true, foundAt: -1 }));
    for (const segment of found) {
      if ("match" in segment) truth[segment.match].foundAt = certainty(segment);
    }
    video.given = [...found, ...truth.filter((segment) => segment.counts)];
    video.givenChecked = data.is_labels ? (video.coded ?? [WHOLE_VIDEO]).reduce(joined, []) : [];
    Object.assign(video, { log: video.key, edits: new Map() });
    if (data.is_labels) chooseLog(video);
    importFromRelease3(video);
  }

  // Labels that were saved from this browser go on in their own log. Any others get a new one, so
  // that they are never mixed with somebody else's work.
  function chooseLog(video) {
    replay(video);
    const version = saving.versionOf(video), origin = version && storage.get(ORIGIN + version);
    video.log = version ?? video.key;
    if (!origin || !storage.get(origin) || storage.keys(`${PREFIX}${version} `).length) return;
    [video.log] = partsOf(origin);
    video.continues = origin;
  }

  function recordSaved(video) {
    if (!video.edits.size) return;
    storage.set(ORIGIN + saving.versionOf(video), lastKeyOf(video));
    if (video.log === video.key || video.continues) return;
    const segments = video.given.filter(isAccepted).map(storedFields);
    storage.set(keyOf(video, BASE), { segments, spans: video.givenChecked, isChecked: true });
  }

  // Release 0.3.0 stored the edited segments by their number in the timeline.
  function importFromRelease3(video) {
    const key = `actdet ${data.key} ${video.id}`, earlier = storage.get(key);
    if (!earlier?.edits.length) return;
    const idOf = (index) => video.given.filter((segment) => !segment.isTrue)[index]?.id ?? randomId();
    const segments = earlier.edits.map(([index, segment]) => storedFields({ ...segment, id: idOf(index) }));
    storage.set(keyOf(video, newStamp()), { segments });
    if (!storage.hasFailed()) storage.remove(key);
  }

  function load() {
    const logs = new Map(data.videos.map((video) => [video.log, (video.edits = new Map())]));
    for (const key of storage.keys(PREFIX)) {
      const [log, stamp] = partsOf(key), edit = logs.has(log) && storage.get(key);
      if (edit) logs.get(log).set(stamp, edit);
      latest = Math.max(latest, parseInt(stamp));
    }
    data.videos.forEach(replay);
  }

  function replay(video) {
    const given = new Map(video.given.map((segment) => [segment.id, segment]));
    const originalOf = (segment) => given.get(video.continues ? identity(segment) : segment.id);
    const segments = new Map(video.continues ? [] : given);
    video.checked = video.continues ? [] : video.givenChecked;
    for (const edit of video.edits.values()) {
      for (const segment of edit.segments) segments.set(segment.id, { ...originalOf(segment), ...segment });
      video.checked = (edit.spans ?? []).reduce(edit.isChecked ? joined : without, video.checked);
    }
    // A rejection is of interest only while its guess is part of the timeline.
    video.segments = [...segments.values()].filter((s) => isAccepted(s) || (s.verdict !== "deleted" && originalOf(s)));
  }

  // Each entry is [video, edit]. They share a stamp, and so are undone together.
  function apply(entries) {
    const stamp = newStamp();
    ownStamps.push(stamp);
    for (const [video, edit] of entries) {
      storage.set(keyOf(video, stamp), edit);
      video.edits.set(stamp, edit);
      replay(video);
    }
  }

  function makeAll(entries) {
    undone.length = 0;
    hideNotice();
    apply(entries.map(([video, { segments = [], ...rest }]) => [video, { segments: segments.map(storedFields), ...rest }]));
    refreshAfterEdit();
  }

  const make = (video, edit) => makeAll([[video, edit]]);
  const current = (id, video = state.video) => video.segments.find((segment) => segment.id === id);

  // Editing a guess accepts it. Returns the segment as it is afterwards.
  function change(segment, changes, video = state.video) {
    const id = segment.id ?? randomId();
    make(video, { segments: [{ ...(current(id, video) ?? segment), id, verdict: "accepted", ...changes }] });
    return current(id, video);
  }

  // Takes back this tab's last edit, or else the last of all, and returns its entries.
  function undo() {
    const stamps = new Set(data.videos.flatMap((video) => [...video.edits.keys()]));
    const stamp = ownStamps.findLast((own) => stamps.has(own)) ?? [...stamps].sort().at(-1) ?? BASE;
    if (stamp === BASE) return undefined;
    const entries = data.videos.filter((video) => video.edits.has(stamp)).map((video) => [video, video.edits.get(stamp)]);
    for (const [video] of entries) {
      storage.remove(keyOf(video, stamp));
      video.edits.delete(stamp);
      replay(video);
    }
    undone.push(entries);
    return entries;
  }

  function redo() {
    const entries = undone.pop();
    if (entries) apply(entries);
    return entries;
  }

  function discard(video) {
    storage.keys(keyOf(video, "")).forEach(storage.remove);
    video.continues = undefined;
    if (data.is_labels) {
      video.edits.clear();
      chooseLog(video);
    }
    load();
    refreshAfterEdit();
  }

  const hasLaterEdits = (video) => video.continues && video.continues !== lastKeyOf(video);

  return { prepare, load, make, makeAll, change, current, undo, redo, discard, recordSaved, hasLaterEdits };
})();
