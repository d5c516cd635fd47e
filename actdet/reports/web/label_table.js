// Makes the table in which the labels' names and keys are changed.

const labelTable = (() => {
  // What is said when `key` is chosen for the label, and whether it gets that key.
  function judgeKey(label, key) {
    const owner = key && ethogram.labelOf(key);
    const command = commands.meaningOf(key);
    if (owner && owner !== label) return [`The key ${key} is taken by ${owner}.`, false];
    if (command && !/[a-z]/.test(key)) return [`The key ${key} is taken by a command.`, false];
    return [
      command ? `The key ${key} now starts ${label}, in place of the command "${command}".` : "",
      true,
    ];
  }

  function row(label, isUsed, message) {
    const keyField = element("input", {
      value: ethogram.keys().get(label),
      maxLength: 1,
      size: 1,
      ariaLabel: `Key of ${label}`,
    });
    const nameField = element("input", { value: label, ariaLabel: `Name of ${label}` });
    const removal = element("button", { hidden: isUsed }, "Remove");
    const made = tableRow([keyField, nameField, removal]);
    keyField.onfocus = () => keyField.select();
    keyField.oninput = () => {
      const key = keyField.value.toLowerCase();
      const [text, isGranted] = judgeKey(label, key);
      message.textContent = text;
      if (isGranted) ethogram.setKey(label, key);
      keyField.value = ethogram.keys().get(label);
      keyField.select();
    };
    nameField.onkeydown = ({ key }) => {
      if (key === "Escape") nameField.value = label;
    };
    nameField.onchange = () => {
      const known = [...ethogram.keys().keys()].filter((other) => other !== label);
      nameField.value = label = ethogram.rename(label, nameField.value);
      made.inert = known.includes(label); // it has joined the label of another row
      keyField.value = ethogram.keys().get(label) ?? "";
    };
    removal.onclick = () => {
      ethogram.remove(label);
      made.remove();
    };
    return made;
  }

  return () => {
    const used = new Set([...data.labels, ...acceptedSegments().map((segment) => segment.label)]);
    const message = element("p", { className: "missed", role: "alert" });
    return element(
      "div",
      {},
      element(
        "table",
        {},
        ...[...ethogram.keys().keys()].map((label) => row(label, used.has(label), message)),
      ),
      message,
    );
  };
})();
