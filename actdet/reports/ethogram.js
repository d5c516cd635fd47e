// The labels and subjects that the page knows, and the key of each label.

const ethogram = (() => {
  // By the page's place, because the next report there is most likely of the same study.
  const PREFIX = `actdet label ${location.pathname} `;
  const KEYS = [..."1234567890qwtyiopdfhjklzxvbm"]; // all that no command has
  const KEYS_FOR_DETECTOR = 20; // the rest is kept for the person's own labels
  const RESERVED = ["(coded)", "(coded to the end)", "(ambiguous)", "(unreadable)"];
  let keys = new Map(), subjects = [];

  const acceptedSegments = () => data.videos.flatMap((video) => video.segments.filter(isAccepted));
  const labelOf = (key) => [...keys].find(([, own]) => own === key)?.[0];
  const freeKey = () => KEYS.find((key) => ![...keys.values()].includes(key)) ?? "";
  const offer = (id, values) => $(id).replaceChildren(...values.map((value) => element("option", { value })));

  function update() {
    const chosen = storage.keys(PREFIX).map((key) => [key.slice(PREFIX.length), storage.get(key)]);
    const accepted = acceptedSegments(), earlier = keys;
    keys = new Map(chosen);
    const wanting = new Set([...data.labels.slice(0, KEYS_FOR_DETECTOR), ...accepted.map((s) => s.label)]);
    wanting.delete("");
    // No key may change its meaning under the person's hands.
    for (const label of wanting) {
      if (!keys.has(label) && earlier.get(label) && !labelOf(earlier.get(label))) keys.set(label, earlier.get(label));
    }
    for (const label of wanting) keys.set(label, keys.get(label) ?? freeKey());
    for (const label of data.labels) keys.set(label, keys.get(label) ?? "");
    const place = (label) => (KEYS.indexOf(keys.get(label)) + KEYS.length + 1) % (KEYS.length + 1);
    keys = new Map([...keys].sort(([a], [b]) => place(a) - place(b)));

    const named = data.videos.flatMap((video) => [...video.subjects, ...video.given.map((s) => s.subject)]);
    subjects = [...new Set([...subjects, ...named, ...accepted.map((s) => s.subject), state.subject])].filter(Boolean).sort();
    offer("labels", [...keys.keys()].sort());
    offer("subjects", subjects);
  }

  // `train` refuses labels that differ only in case, so a known spelling is taken.
  const spelledAs = (known, text) => known.find((name) => name.toLowerCase() === text.toLowerCase()) ?? text;
  const subjectFor = (typed) => spelledAs(subjects, tidy(typed));

  // Returns "" for text that cannot be a label.
  function labelFor(typed, replacing) {
    const label = spelledAs([...keys.keys()].filter((known) => known !== replacing), tidy(typed));
    if (!RESERVED.includes(label.toLowerCase())) return label;
    notify(`${label} has a meaning of its own in a file of labels. Choose another name.`);
    return "";
  }

  function setKey(label, key) {
    storage.set(PREFIX + label, key);
    refreshAfterEdit();
  }

  // Once a key has been used, it is stored, so that it means the same in the next video and report.
  function keep(label) {
    if (storage.get(PREFIX + label) !== keys.get(label)) storage.set(PREFIX + label, keys.get(label));
  }

  function add(typed) {
    const label = labelFor(typed);
    if (label) setKey(label, keys.get(label) || freeKey());
    return label;
  }

  // Renames the accepted segments of all videos, and returns the label's name afterwards.
  function rename(label, typed) {
    const renamed = labelFor(typed, data.labels.includes(label) ? undefined : label), key = keys.get(label);
    if (!renamed || renamed === label) return label;
    if (!keys.has(renamed)) storage.set(PREFIX + renamed, key);
    if (data.labels.includes(label)) storage.set(PREFIX + label, "");
    else storage.remove(PREFIX + label);
    for (const video of data.videos) {
      const own = video.segments.filter((segment) => isAccepted(segment) && segment.label === label);
      if (own.length) edits.make(video, { segments: own.map((segment) => ({ ...segment, label: renamed })) });
    }
    refreshAfterEdit();
    return renamed;
  }

  function remove(label) {
    storage.remove(PREFIX + label);
    refreshAfterEdit();
  }

  // The table in which names and keys are changed.
  function table() {
    const used = new Set([...data.labels, ...acceptedSegments().map((segment) => segment.label)]);
    const problem = element("p", { className: "wrong", role: "alert" });
    const rows = [...keys].map(([label, key]) => {
      const keyField = element("input", { value: key, maxLength: 1, size: 1, ariaLabel: `Key of ${label}` });
      const nameField = element("input", { value: label, ariaLabel: `Name of ${label}` });
      const removal = element("button", { hidden: used.has(label) }, "Remove");
      const row = tableRow([keyField, nameField, removal]);
      keyField.onfocus = () => keyField.select();
      keyField.oninput = () => {
        const wanted = keyField.value.toLowerCase(), owner = wanted && labelOf(wanted);
        const isTaken = commands.has(wanted) || (owner && owner !== label);
        problem.textContent = isTaken ? `The key "${wanted}" is taken by ${owner || "a command"}.` : "";
        if (!isTaken) setKey(label, wanted);
        keyField.value = keys.get(label);
        keyField.select();
      };
      nameField.onchange = () => {
        nameField.value = label = rename(label, nameField.value);
        keyField.value = keys.get(label);
      };
      removal.onclick = () => {
        remove(label);
        row.remove();
      };
      return row;
    });
    return element("div", {}, problem, element("table", {}, ...rows));
  }

  return { update, labelOf, labelFor, subjectFor, add, keep, table, keys: () => keys, subjects: () => subjects };
})();
