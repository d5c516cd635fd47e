// The labels and subjects that the page knows, and the key of each label.

const ethogram = (() => {
  // By the page's place, because the next report there is most likely of the same study. A key is
  // stored once it is given, so that it never changes its meaning. An entry is { key, isAdded },
  // and the label is offered while it is in use, or if the person has added it.
  const PREFIX = `actdet label ${location.pathname} `;
  const LAST_KEY = "actdet key "; // then a label, for a page in a new place
  const KEYS = [..."1234567890qwtyiopdfhjklzxvbm"]; // all that no command has
  const KEYS_FOR_DETECTOR = 20; // the rest is kept for the person's own labels
  const RESERVED = ["(coded)", "(coded to the end)", "(ambiguous)", "(unreadable)"];
  let keys = new Map();
  let subjects = [];

  const labelOf = (key) => [...keys].find(([, own]) => own === key)?.[0];
  const freeKey = () => KEYS.find((key) => !labelOf(key)) ?? "";
  const offer = (id, values) =>
    $(id).replaceChildren(...values.map((value) => element("option", { value })));

  function assign(label, key, changes) {
    keys.set(label, key);
    storage.set(PREFIX + label, { ...storage.get(PREFIX + label), key, ...changes });
    if (key) storage.set(LAST_KEY + label, key);
  }

  function update() {
    const stored = new Map(
      storage.keys(PREFIX).map((key) => [key.slice(PREFIX.length), storage.get(key)]),
    );
    const added = [...stored.keys()].filter((label) => stored.get(label)?.isAdded);
    const accepted = acceptedSegments();
    const used = [...accepted, ...bouts.all()].filter(isNamed).map((segment) => segment.label);
    const wanting = new Set([...added, ...data.labels.slice(0, KEYS_FOR_DETECTOR), ...used]);
    keys = new Map();
    for (const label of wanting) {
      const key = stored.get(label)?.key;
      if (key === "" || (key && !labelOf(key))) keys.set(label, key);
    }
    for (const label of [...wanting].filter((own) => !keys.has(own))) {
      const key = storage.get(LAST_KEY + label);
      if (key && !labelOf(key) && KEYS.includes(key)) assign(label, key);
    }
    for (const label of [...wanting].filter((own) => !keys.has(own))) assign(label, freeKey());
    for (const label of data.labels) keys.set(label, keys.get(label) ?? "");
    const place = (key) => (KEYS.includes(key) ? KEYS.indexOf(key) : KEYS.length + !key);
    keys = new Map([...keys].sort(([, a], [, b]) => place(a) - place(b)));

    const named = data.videos.flatMap((video) => [
      ...video.subjects,
      ...video.given.map((s) => s.subject),
    ]);
    subjects = [
      ...new Set([...subjects, ...named, ...accepted.map((s) => s.subject), state.subject]),
    ]
      .filter(Boolean)
      .sort();
    offer("labels", [...keys.keys()].sort());
    offer("subjects", subjects);
    // A label may have taken a command's letter.
    for (const hint of document.querySelectorAll("button kbd")) {
      hint.hidden = Boolean(labelOf(hint.textContent.toLowerCase()));
    }
  }

  // `train` refuses labels that differ only in case, so a known spelling is taken.
  const spelledAs = (known, text) =>
    known.find((name) => name.toLowerCase() === text.toLowerCase()) ?? text;
  const subjectFor = (typed) => spelledAs(subjects, tidy(typed));

  // Returns "" for text that cannot be a label.
  function labelFor(typed, replacing) {
    const label = spelledAs(
      [...keys.keys()].filter((known) => known !== replacing),
      tidy(typed),
    );
    if (!RESERVED.includes(label.toLowerCase())) return label;
    notify(`${label} has a meaning of its own in a file of labels. Choose another name.`);
    return "";
  }

  function setKey(label, key) {
    assign(label, key, { isAdded: true });
    refreshAfterEdit();
  }

  function add(typed) {
    const label = labelFor(typed);
    if (label) setKey(label, keys.get(label) || freeKey());
    return label;
  }

  function remove(label) {
    storage.remove(PREFIX + label);
    refreshAfterEdit();
  }

  function moveKey(from, to) {
    assign(to, keys.get(from) ?? "", { isAdded: true });
    assign(from, "", { isAdded: false });
  }

  // Renames the segments and the guesses of all videos, and returns the label's name afterwards.
  function rename(label, typed) {
    const name = labelFor(typed, label);
    const movesKey = !keys.get(name);
    if (!name || name === label) return label;
    if (movesKey) moveKey(label, name);
    else assign(label, data.labels.includes(label) ? "" : keys.get(label), { isAdded: false });
    const videos = data.videos.filter((video) =>
      video.segments.some((segment) => segment.label === label),
    );
    edits.makeAll(videos.map((video) => [video, { renamed: [label, name], movesKey }]));
    return name;
  }

  return {
    update,
    labelOf,
    labelFor,
    subjectFor,
    add,
    remove,
    rename,
    setKey,
    moveKey,
    keys: () => keys,
    subjects: () => subjects,
  };
})();
