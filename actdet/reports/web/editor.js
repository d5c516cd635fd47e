// The fields for the label and the subject of the selected segment.

const editor = (() => {
  let typedFor = null; // the segment for which something has been typed, and is not yet stored

  function editName() {
    $("name").focus();
    $("name").select();
  }

  function show() {
    for (const id of ["name", "actor", "accept", "reject", "delete"]) {
      $(id).disabled = !state.selected || Boolean(state.selected.isTrue);
    }
    if (typedFor) return;
    for (const [id, value] of [
      ["name", state.selected?.label],
      ["actor", state.selected?.subject],
    ]) {
      if ($(id).value !== (value ?? "")) $(id).value = value ?? "";
    }
  }

  function store() {
    if (!typedFor) return;
    const { segment, video } = typedFor;
    const label = ethogram.labelFor($("name").value) || segment.label;
    const subject = ethogram.subjectFor($("actor").value);
    typedFor = null;
    if (label !== segment.label || subject !== (segment.subject ?? "")) {
      edits.change(segment, { label, subject }, video);
    }
    show();
  }

  function cancel() {
    typedFor = null;
    show();
  }

  for (const field of [$("name"), $("actor")]) {
    field.oninput = () => (typedFor = { segment: state.selected, video: state.video });
    field.onblur = store;
  }

  return { editName, show, store, cancel, isTyping: () => typedFor !== null };
})();
