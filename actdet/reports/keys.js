// The keys, and the dialog that lists them.

const commands = (() => {
  const JUMP_S = 1;
  const step = (by) => ({ shiftKey }) => (shiftKey ? player.seek(player.now() + by * JUMP_S) : player.step(by));
  const neighbour = (by) => () => select(list.neighbour(by));

  function nextSubject() {
    const subjects = [...(state.video.subjects.length ? [] : [""]), ...ethogram.subjects()];
    setSubject(subjects[(subjects.indexOf(state.subject) + 1) % subjects.length]);
  }

  // Each row is the keys as they are shown, what they do, and the action of each `event.key`.
  const MOVES = [
    ["Space", "Play or pause", { " ": player.toggle }],
    ["← →", "Step one frame, or with Shift one second", { arrowleft: step(-1), arrowright: step(1) }],
    ["< >", "Play slower or faster", { "<": () => player.changeSpeed(-1), ">": () => player.changeSpeed(1) }],
    ["+ -", "Zoom", { "+": () => lanes.zoom(0.5), "=": () => lanes.zoom(0.5), "-": () => lanes.zoom(2) }],
    ["↓ ↑", "Go through the list", { arrowdown: neighbour(1), arrowup: neighbour(-1) }],
  ];
  // These do not repeat while a key is held.
  const ACTIONS = [
    ["A R", "Accept or reject the selected segment", { a: () => review.judge("accepted"), r: () => review.judge("rejected") }],
    ["Delete", "Delete it", { delete: review.remove, backspace: review.remove }],
    ["E", "Edit its label", { e: review.editName }],
    ["[ ]", "Set its start or its end to now", { "[": () => review.moveBoundary("start"), "]": () => review.moveBoundary("end") }],
    ["N", "Add a new segment here", { n: review.addHere }],
    ["S", "Go to the next subject", { s: nextSubject }],
    ["C", "Mark the video or the offered stretch as checked", { c: offers.check }],
    ["G", "Go to the stretch that is most worth labelling", { g: offers.next }],
    ["Esc", "Leave that stretch", { escape: offers.close }],
    ["U", "Undo, or with Shift redo", { u: ({ shiftKey }) => (shiftKey ? review.redo() : review.undo()) }],
    ["?", "Show these keys", { "?": showKeys }],
  ];
  const byKey = (rows) => new Map(rows.flatMap(([, , actions]) => Object.entries(actions)));
  const moves = byKey(MOVES), all = byKey([...MOVES, ...ACTIONS]);
  const ON_ANY_VIEW = ["g", "u", "?"];

  function showKeys() {
    const rows = [...MOVES, ...ACTIONS].map(([keys, meaning]) => tableRow([element("kbd", {}, keys), meaning]));
    const advice = "A label's key starts a bout, and the same key stops it. You can change the keys and the names here.";
    const labels = element("div", {}, element("p", {}, advice), ethogram.table());
    showDialog("Keys", [element("div", { className: "columns" }, element("table", {}, ...rows), labels)], {
      ...($("watch").hidden ? {} : { "Discard this video's edits…": review.startAgain }),
      Close: null,
    });
  }

  // Returns whether the key is a command all the same.
  function inTextField(event) {
    const { key, target } = event;
    if (event.isComposing) return false;
    if (key === "Escape") review.dropTyped();
    if (key === "Enter" && target.id === "new-label") addLabel();
    else if (key === "Enter" || key === "Escape") target.blur();
    // After N, the end can be set before the name is typed.
    return target.id === "name" && "[]".includes(key) && (player.isPlaying() || !review.isTyping());
  }

  function onKey(event) {
    const { target, ctrlKey, metaKey, altKey } = event;
    let key = event.key?.toLowerCase() ?? ""; // choosing from a list of suggestions sends none
    if ($("dialog").open || (target.matches("input:not([type=range], [type=checkbox])") && !inTextField(event))) return;
    if (target.matches("[type=range]") && /left|right/.test(key)) return;
    // AltGr, which many keyboards need for brackets, counts as Ctrl and Alt together.
    if (metaKey || (ctrlKey && !altKey)) key = key === "z" ? "u" : "";
    else if (altKey && !ctrlKey && /^(\w|arrow.*)$/.test(key)) key = ""; // the browser's own shortcuts
    const label = key && ethogram.labelOf(key), action = all.get(key) ?? (label && (() => review.toggleBout(label)));
    if (!action || ($("watch").hidden && !ON_ANY_VIEW.includes(key))) return;
    event.preventDefault();
    event.stopPropagation();
    review.storeTyped();
    if (!event.repeat || moves.has(key)) action(event);
  }

  return { has: (key) => all.has(key), showKeys, onKey };
})();
