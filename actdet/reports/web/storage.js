// The browser's storage. If it is full or turned off, values last until the page is closed.

const storage = (() => {
  const unstored = new Map();

  function attempt(action) {
    try {
      return action();
    } catch {
      return undefined;
    }
  }

  const get = (key) => unstored.get(key) ?? attempt(() => JSON.parse(localStorage.getItem(key)));

  function set(key, value) {
    try {
      localStorage.setItem(key, JSON.stringify(value));
      unstored.delete(key);
    } catch {
      $("unstored").hidden = false;
      unstored.set(key, value);
    }
  }

  function remove(key) {
    unstored.delete(key);
    attempt(() => localStorage.removeItem(key));
  }

  function keys(prefix) {
    const all = new Set([...(attempt(() => Object.keys(localStorage)) ?? []), ...unstored.keys()]);
    return [...all].filter((key) => key.startsWith(prefix)).sort();
  }

  return { get, set, remove, keys, hasFailed: () => unstored.size > 0 };
})();
