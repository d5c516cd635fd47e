// The person's edits. Each is stored under a key of its own, so that no tab overwrites another's,
// and replaying them in order gives a video's `segments` and its `checked` spans.
//
// An edit is { base, renamed, segments, spans, isChecked }. It holds its segments whole, so that it
// also makes sense in a report of other detections. A `base` is a file's labels, which replace all
// that came before.

const edits = (() => {
  const PREFIX = "actdet edit "; // then the video's key, and a stamp that sorts by time
  const ownStamps = [];
  const undone = [];
  let latest = 0;

  const keyOf = (video, stamp) => `${PREFIX}${video.key} ${stamp}`;
  const randomId = () => Math.random().toString(36).slice(2, 10);
  const identity = (s) => JSON.stringify([s.label, s.start, s.end, s.subject || null, s.modifier]);
  const storedFields = ({ id, verdict, label, start, end, subject = "", modifier }) => ({
    id,
    verdict,
    label,
    start,
    end,
    subject,
    modifier,
  });

  function newStamp() {
    latest = Math.max(Date.now(), latest + 1);
    return `${latest}-${randomId()}`;
  }

  // Sets aside what the timeline says of a video, on which the edits are replayed.
  function prepare(video) {
    const found = video.segments.map((s) => ({
      ...s,
      id: identity(s),
      verdict: data.is_labels ? "accepted" : undefined,
    }));
    const truth = (video.truth ?? []).map((s) => ({
      ...s,
      id: `true${identity(s)}`,
      isTrue: true,
      foundAt: -1,
    }));
    for (const segment of found) {
      if ("match" in segment) truth[segment.match].foundAt = certainty(segment);
    }
    video.given = [...found, ...truth.filter((segment) => segment.counts)];
    const spans = video.coded ?? [WHOLE_VIDEO];
    video.file = data.is_labels
      ? { segments: found.map(storedFields), spans, isChecked: true }
      : null;
    importFromRelease3(video, found);
  }

  // Release 0.3.0 stored the edited segments by their number in the timeline.
  function importFromRelease3(video, found) {
    const key = `actdet ${data.key} ${video.id}`;
    const earlier = storage.get(key);
    if (!earlier?.edits.length) return;
    const segments = earlier.edits.map(([index, segment]) =>
      storedFields({ ...segment, id: found[index]?.id ?? randomId() }),
    );
    storage.set(keyOf(video, newStamp()), { segments, base: video.file });
    if (!storage.hasFailed()) storage.remove(key);
  }

  const baseStamps = () =>
    data.videos
      .flatMap((video) => [...(video.edits ?? [])].filter(([, edit]) => edit.base))
      .map(([stamp]) => stamp)
      .join();

  function load() {
    const basesBefore = baseStamps();
    const logs = new Map(data.videos.map((video) => [video.key, (video.edits = new Map())]));
    for (const key of storage.keys(PREFIX)) {
      const [videoKey, stamp] = key.slice(PREFIX.length).split(" ");
      const edit = logs.has(videoKey) && storage.get(key);
      if (edit) logs.get(videoKey).set(stamp, edit);
      latest = Math.max(latest, parseInt(stamp));
    }
    // This tab's history is of labels that another tab has replaced.
    if (baseStamps() !== basesBefore) ownStamps.length = undone.length = 0;
    if (data.is_labels) resuming.settle();
    data.videos.forEach(replay);
  }

  function replay(video) {
    // A file's labels count only as a base. Guesses are always there.
    const guesses = new Map(
      data.is_labels ? [] : video.given.map((segment) => [segment.id, segment]),
    );
    const pictures = new Map(
      data.is_labels ? video.given.map((segment) => [segment.id, segment.picture]) : [],
    );
    const log = video.showsFile ? [{ base: video.file }] : [...video.edits.values()];
    const first = Math.max(
      log.findLastIndex((edit) => edit.base),
      0,
    );
    const segments = new Map(guesses);
    // A file says nothing of rejected guesses, so those outlast a base.
    for (const { id, verdict } of log.slice(0, first).flatMap((edit) => edit.segments ?? [])) {
      const guess = guesses.get(id);
      if (guess) segments.set(id, verdict === "rejected" ? { ...guess, verdict } : guess);
    }
    Object.assign(video, { checked: [], formerNames: new Map() });
    for (const edit of [log[first]?.base, ...log.slice(first)].filter(Boolean)) {
      if (edit.renamed) rename(video, segments, ...edit.renamed);
      for (const s of edit.segments ?? []) {
        segments.set(s.id, {
          picture: pictures.get(s.id) ?? pictures.get(identity(s)),
          ...guesses.get(s.id),
          ...s,
        });
      }
      video.checked = (edit.spans ?? []).reduce(edit.isChecked ? joined : without, video.checked);
    }
    // A rejection is of interest only while its segment is part of the timeline.
    const isKept = (s) =>
      isAccepted(s) || (s.verdict !== "deleted" && (guesses.has(s.id) || pictures.has(s.id)));
    video.segments = withoutRepeats(video, [...segments.values()].filter(isKept));
  }

  function rename(video, segments, from, to) {
    video.formerNames.set(to, video.formerNames.get(from) ?? from);
    for (const [id, segment] of segments) {
      if (segment.label === from && (segment.verdict || !segment.isTrue)) {
        segments.set(id, { ...segment, label: to });
      }
    }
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

  // Each entry is [video, edit]. They share a stamp, and so are undone together.
  function apply(entries) {
    const isBase = entries.some(([, edit]) => edit.base);
    if (!isBase) storeFile();
    const stamp = newStamp();
    // A base must not be undone from under another tab's later edits.
    if (!isBase) ownStamps.push(stamp);
    for (const [video, edit] of entries) {
      video.edits.set(stamp, edit);
      if (data.is_labels && (isBase || !video.choice?.stamp)) resuming.choose(video, false);
      storage.set(keyOf(video, stamp), edit);
      replay(video);
    }
  }

  // For all videos at once, or a later report would mix the file with older labels.
  function storeFile() {
    const videos = data.videos.filter((video) => video.showsFile);
    if (videos.length) apply(videos.map((video) => [video, { segments: [], base: video.file }]));
  }

  function makeAll(entries) {
    undone.length = 0;
    hideNotice();
    apply(
      entries.map(([video, { segments = [], ...rest }]) => [
        video,
        { segments: segments.map(storedFields), ...rest },
      ]),
    );
    refreshAfterEdit();
  }

  const make = (video, edit) => makeAll([[video, edit]]);
  const current = (id, video = state.video) => video.segments.find((segment) => segment.id === id);

  // Editing a guess accepts it. Returns the segment as it is afterwards.
  function change(segment, changes, video = state.video) {
    const id = segment.id ?? randomId();
    make(video, {
      segments: [{ ...(current(id, video) ?? segment), id, verdict: "accepted", ...changes }],
    });
    return current(id, video);
  }

  // Takes back this tab's last edit, or else the last of all, and returns its entries.
  function undo() {
    const videos = data.videos.filter((video) => !video.showsFile);
    const stamps = new Set(videos.flatMap((video) => [...video.edits.keys()]));
    const stamp = ownStamps.findLast((own) => stamps.has(own)) ?? [...stamps].sort().at(-1);
    if (!stamp) return undefined;
    const entries = videos
      .filter((video) => video.edits.has(stamp))
      .map((video) => [video, video.edits.get(stamp)]);
    for (const [video, edit] of entries) {
      video.edits.delete(stamp);
      if (data.is_labels && edit.base) resuming.forget(video);
      else if (data.is_labels) resuming.choose(video, false);
      storage.remove(keyOf(video, stamp));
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
    loadEdits();
  }

  const isKey = (key) => key.startsWith(PREFIX);

  return {
    isKey,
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
