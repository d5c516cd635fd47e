// The person's edits. Each is stored under a key of its own, so that no tab overwrites another's,
// and replaying them in order gives a video's `segments` and its `checked` spans.
//
// An edit is { segments, span, isChecked }. It holds its segments whole, so that it also makes sense
// in a report of other detections.

const edits = (() => {
  const PREFIX = "actdet edit "; // then the video's key, and a stamp that sorts by time
  const ownKeys = [], undone = [];
  const videos = new Map(data.videos.map((video) => [video.key, video]));
  let stored = new Map(), latest = 0;

  const videoOf = (key) => videos.get(key.split(" ")[2]);
  const stampOf = (key) => key.split(" ")[3];
  const randomId = () => Math.random().toString(36).slice(2, 10);
  const identity = (s) => JSON.stringify([s.label, s.start, s.end, s.subject, s.modifier]);
  const storedFields = ({ id, verdict, label, start, end, subject = "", modifier }) =>
    ({ id, verdict, label, start, end, subject, modifier });

  // Sets aside what the timeline says of a video, on which the edits are replayed.
  function prepare(video) {
    const found = video.segments.map((s) => ({ ...s, id: identity(s), verdict: data.is_labels ? "accepted" : undefined }));
    const truth = (video.truth ?? []).map((s) => ({ ...s, id: `true${identity(s)}`, isTrue: true, foundAt: -1 }));
    for (const segment of found) {
      if ("match" in segment) truth[segment.match].foundAt = certainty(segment);
    }
    video.given = [...found, ...truth.filter((segment) => segment.counts)];
    importFromRelease3(video);
  }

  // Release 0.3.0 stored the edited segments by their number in the timeline.
  function importFromRelease3(video) {
    const key = `actdet ${data.key} ${video.id}`, earlier = storage.get(key);
    if (!earlier?.edits.length) return;
    const idOf = (index) => (index < video.segments.length ? video.given[index].id : randomId());
    const segments = earlier.edits.map(([index, segment]) => storedFields({ ...segment, id: idOf(index) }));
    storage.set(newKey(video), { segments });
    if (!storage.hasFailed()) storage.remove(key);
  }

  function newKey(video) {
    latest = Math.max(Date.now(), latest + 1);
    return `${PREFIX}${video.key} ${latest}-${randomId()}`;
  }

  function load() {
    stored = new Map(storage.keys(PREFIX).filter(videoOf).map((key) => [key, storage.get(key)]));
    for (const key of stored.keys()) latest = Math.max(latest, parseInt(stampOf(key)));
    data.videos.forEach(replay);
  }

  const keysOf = (video) => [...stored.keys()].filter((key) => key.startsWith(`${PREFIX}${video.key} `));

  function replay(video) {
    const given = new Map(video.given.map((segment) => [segment.id, segment])), segments = new Map(given);
    video.checked = data.is_labels ? (video.coded ?? [WHOLE_VIDEO]).reduce(joined, []) : [];
    for (const edit of keysOf(video).map((key) => stored.get(key))) {
      for (const segment of edit.segments ?? []) segments.set(segment.id, { ...given.get(segment.id), ...segment });
      if (edit.span) video.checked = (edit.isChecked ? joined : without)(video.checked, edit.span);
    }
    // A rejection is of interest only while its guess is part of the timeline.
    const isKept = (s) => s.verdict !== "deleted" && (isAccepted(s) || given.has(s.id));
    video.segments = [...segments.values()].filter(isKept);
  }

  function apply(video, edit) {
    const key = newKey(video);
    storage.set(key, edit);
    stored.set(key, edit);
    ownKeys.push(key);
    replay(video);
    refreshAfterEdit();
  }

  function make(video, { segments = [], ...rest }) {
    undone.length = 0;
    apply(video, { segments: segments.map(storedFields), ...rest });
  }

  const current = (id, video = state.video) => video.segments.find((segment) => segment.id === id);

  // Editing a guess accepts it. Returns the segment as it is afterwards.
  function change(segment, changes, video = state.video) {
    const id = segment.id ?? randomId();
    make(video, { segments: [{ ...(current(id, video) ?? segment), id, verdict: "accepted", ...changes }] });
    return current(id, video);
  }

  // Takes back this tab's last edit, or else the last of all. Returns [video, edit], if there was one.
  function undo() {
    const byTime = [...stored.keys()].sort((a, b) => (stampOf(a) < stampOf(b) ? -1 : 1));
    const key = ownKeys.findLast((own) => stored.has(own)) ?? byTime.at(-1);
    if (!key) return undefined;
    undone.push([videoOf(key), stored.get(key)]);
    discard(videoOf(key), [key]);
    return undone.at(-1);
  }

  function redo() {
    const entry = undone.pop();
    if (entry) apply(...entry);
    return entry;
  }

  function discard(video, keys = keysOf(video)) {
    for (const key of keys) {
      storage.remove(key);
      stored.delete(key);
    }
    replay(video);
    refreshAfterEdit();
  }

  return { prepare, load, make, change, current, undo, redo, discard, count: () => stored.size };
})();
