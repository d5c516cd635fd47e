// The keys, and the dialog that lists them.

const commands = (() => {
  const JUMP_S = 1;
  const step =
    (by) =>
    ({ shiftKey }) =>
      shiftKey ? player.seek(player.now() + by * JUMP_S) : player.step(by);
  const undo = ({ shiftKey }) => (shiftKey ? undoing.redo() : undoing.undo());
  const ifRunning = (onBout, otherwise) => () => (bouts.isRunning() ? onBout() : otherwise());
  const remove = ifRunning(bouts.dropLast, review.remove);
  const neighbour = (by) => () => select(list.neighbour(by));

  function nextSubject() {
    const subjects = ethogram.subjects();
    setSubject(subjects[(subjects.indexOf(state.subject) + 1) % subjects.length] ?? "");
  }

  // Each row is the keys as they are shown, what they do, and the action of each `event.key`.
  const MOVES = [
    ["Space", "Play or pause", { " ": player.toggle }],
    [
      "← →",
      "Step one frame, or with Shift one second",
      { arrowleft: step(-1), arrowright: step(1) },
    ],
    [
      "< >",
      "Play slower or faster",
      { "<": () => player.changeSpeed(-1), ">": () => player.changeSpeed(1) },
    ],
    [
      "+ -",
      "Zoom",
      { "+": () => lanes.zoom(0.5), "=": () => lanes.zoom(0.5), "-": () => lanes.zoom(2) },
    ],
    ["↓ ↑", "Go through the list", { arrowdown: neighbour(1), arrowup: neighbour(-1) }],
  ];
  // These do not repeat while a key is held.
  const ACTIONS = [
    ["A", "Accept the selected segment", { a: () => review.judge("accepted") }],
    ["R", "Reject the selected segment", { r: () => review.judge("rejected") }],
    [
      "Delete",
      "Drop the running bout, or delete the segment",
      { delete: remove, backspace: remove },
    ],
    [
      "[ ]",
      "Set the start or the end of either to now",
      {
        "[": ifRunning(bouts.restartLast, () => review.moveBoundary("start")),
        "]": ifRunning(bouts.finish, () => review.moveBoundary("end")),
      },
    ],
    ["E", "Edit the selected segment's label", { e: editor.editName }],
    ["N", "Add a new segment here", { n: review.addHere }],
    ["S", "Go to the next subject", { s: nextSubject }],
    ["C", "Mark the video or the offered stretch as checked", { c: offers.check }],
    ["G", "Go to the stretch that is most worth labelling", { g: offers.next }],
    ["Esc", "Leave that stretch", { escape: offers.close }],
    ["U", "Undo, or with Shift redo", { u: undo }],
    ["?", "Show these keys, and rename labels", { "?": showKeys }],
  ];
  const byKey = (rows) => new Map(rows.flatMap(([, , actions]) => Object.entries(actions)));
  const moves = byKey(MOVES);
  const all = byKey([...MOVES, ...ACTIONS]);
  const ON_ANY_VIEW = ["g", "u", "?"];

  function showKeys() {
    const rows = [...MOVES, ...ACTIONS].map(([keys, meaning]) =>
      tableRow([element("kbd", {}, keys), meaning]),
    );
    const advice =
      "A label's key starts a bout, and the same key stops it. You can change the keys and the names here.";
    const labels = element("div", {}, element("p", {}, advice), labelTable());
    showDialog(
      "Keys",
      [element("div", { className: "columns" }, labels, element("table", {}, ...rows))],
      {
        ...($("watch").hidden ? {} : { "Discard this video's edits…": undoing.startAgain }),
        Close: null,
      },
    );
  }

  // Returns whether the key is a command all the same.
  function inTextField({ key, target, isComposing }) {
    if (isComposing) return false;
    if (key === "Escape") editor.cancel();
    if (key === "Enter") editor.store(); // in a window without the focus, Firefox sends no blur
    if (key === "Escape" && target.id === "new-label") target.value = "";
    // The field keeps the focus, because the next label often follows.
    if (key === "Enter" && target.id === "new-label" && target.value.trim()) addLabel();
    else if (key === "Enter" || key === "Escape") target.blur();
    // No name starts with these, so the video can be moved before one is typed.
    const isMove = !target.value && [" ", "ArrowLeft", "ArrowRight"].includes(key);
    if (target.id === "name") {
      return isMove || (["[", "]"].includes(key) && (player.isPlaying() || !editor.isTyping()));
    }
    const isCommand = target.id === "new-label" && isMove;
    if (isCommand) target.blur();
    return isCommand;
  }

  function actionOf({ key = "", ctrlKey, metaKey, altKey }) {
    key = key.toLowerCase();
    // AltGr, which many keyboards need for brackets, counts as Ctrl and Alt together.
    if (metaKey || (ctrlKey && !altKey)) return key === "z" ? undo : key === "y" && undoing.redo;
    // These are the browser's own shortcuts.
    if (altKey && !ctrlKey && /^(\w|arrow.*)$/.test(key)) return null;
    if ($("watch").hidden) return ON_ANY_VIEW.includes(key) && all.get(key);
    const label = key && ethogram.labelOf(key);
    return label ? () => bouts.toggle(label) : all.get(key);
  }

  function onKey(event) {
    const { target, key } = event;
    // A field in a dialog keeps the focus for a moment after that has closed.
    const isField = target.matches("input:not([type=range], [type=checkbox], dialog *)");
    if ($("dialog").open || (isField && !inTextField(event))) return;
    const action = actionOf(event);
    if (!action || (target.matches("[type=range]") && /Left|Right/.test(key))) return;
    event.preventDefault();
    event.stopPropagation();
    editor.store();
    if (!event.repeat || moves.has(key.toLowerCase())) action(event);
  }

  const meaningOf = (key) =>
    [...MOVES, ...ACTIONS].find(([, , actions]) => Object.hasOwn(actions, key))?.[1];

  return { meaningOf, showKeys, onKey };
})();
