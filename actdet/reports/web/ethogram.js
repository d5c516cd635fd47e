// The labels and subjects that the page knows, and the key of each label.

const ethogram = (() => {
  // A study's labels are kept under the place of its first page. Its other pages and its edited
  // videos point there.
  const HOME = "actdet home ";
  // The person's changes. Each edit's `labels` has pairs of a label and { key, isAdded }. A label
  // is offered while it is in use, or if the person has added it.
  const log = {};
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

  // The keys that the page hands out are stored too, so that none changes its meaning.
  const prefix = () => `actdet label ${log.key} `;

  function open() {
    const names = [...data.videos.map((video) => video.key), location.pathname];
    log.key = names.map((name) => storage.get(HOME + name)).find(Boolean) ?? location.pathname;
  }

  function keepWith(logs) {
    const names = [location.pathname, state.video.key, ...logs.map(({ key }) => key)];
    for (const name of names) storage.set(HOME + name, log.key);
  }

  function assign(label, key) {
    keys.set(label, key);
    storage.set(prefix() + label, { ...storage.get(prefix() + label), key });
  }

  function update() {
    const stored = new Map(
      storage.keys(prefix()).map((key) => [key.slice(prefix().length), storage.get(key)]),
    );
    for (const [label, entry] of [...log.edits.values()].flatMap((edit) => edit.labels)) {
      stored.set(label, { ...stored.get(label), ...entry });
    }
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
    for (const [label, key] of keys) {
      if (key && storage.get(LAST_KEY + label) !== key) storage.set(LAST_KEY + label, key);
    }
    for (const label of data.labels) keys.set(label, keys.get(label) ?? "");
    const place = (key) => (KEYS.includes(key) ? KEYS.indexOf(key) : KEYS.length + !key);
    keys = new Map([...keys].sort(([, a], [, b]) => place(a) - place(b)));

    const named = data.videos.flatMap((video) => [
      ...video.subjects,
      ...[...video.given, ...(video.truth ?? [])].map((s) => s.subject),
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

  const change = (said, label, entry) => edits.makeAll(said, [[log, { labels: [[label, entry]] }]]);
  const keyWords = (key) => (key ? `the key ${key.toUpperCase()}` : "no key");
  const setKey = (label, key) =>
    change(`Gave ${label} ${keyWords(key)}`, label, { key, isAdded: true });
  const remove = (label) => change(`Removed the label ${label}`, label, { isAdded: false });

  function add(typed) {
    const label = labelFor(typed);
    const key = keys.get(label) || freeKey();
    if (label)
      change(`Added the label ${label}, with ${keyWords(key)}`, label, { key, isAdded: true });
    return label;
  }

  // Renames the segments and the guesses of all videos, and returns the label's name afterwards.
  function rename(label, typed) {
    const name = labelFor(typed, label);
    if (!name || name === label) return label;
    const renamed = [label, name];
    const labels = [
      [label, { key: "", isAdded: false }],
      [name, { key: keys.get(name) || keys.get(label), isAdded: true }],
    ];
    const videos = data.videos.filter((video) => video.segments.some((s) => s.label === label));
    bouts.rename(label, name);
    edits.makeAll(
      keys.has(name)
        ? `Renamed ${label} to ${name}, which joins the two`
        : `Renamed ${label} to ${name}`,
      [[log, { labels, renamed }], ...videos.map((video) => [video, { renamed }])],
    );
    return name;
  }

  return {
    log,
    open,
    keepWith,
    update,
    labelOf,
    labelFor,
    subjectFor,
    add,
    remove,
    rename,
    setKey,
    keys: () => keys,
    subjects: () => subjects,
  };
})();
