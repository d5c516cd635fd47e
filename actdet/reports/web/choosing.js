// The file that the person chooses for a video that has moved. It may be another video.

const choosing = (() => {
  // As `fingerprint` in support/files.py.
  const [SAMPLES, BLOCK] = [64, 1 << 16];

  async function fingerprintOf(file) {
    const blocks = Array.from({ length: SAMPLES }, (_, index) => {
      const at = Math.max(index * BLOCK, Math.floor(((file.size - BLOCK) * index) / (SAMPLES - 1)));
      return file.slice(at, at + BLOCK);
    });
    const bytes = await new Blob([String(file.size), ...blocks]).arrayBuffer();
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes), 0, 16);
    return [...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  }

  // Why the chosen file, which lasts so long, may be wrong.
  function doubtAbout(length) {
    const own = state.video;
    if (!own.chosen || own.chosen.isTrusted) return "";
    const { name, fingerprint } = own.chosen;
    if (fingerprint && own.fingerprint && fingerprint !== own.fingerprint) {
      const other = data.videos.find((video) => video.fingerprint === fingerprint);
      return other
        ? `${name} is the video ${other.id}, and not ${own.id}.`
        : `${name} differs from the file of ${own.id}. It may be another video.`;
    }
    if (!isFinite(length)) return "";
    const slack = 1 + 0.001 * own.duration;
    // Without a stated length, the video must only hold all its segments.
    if (own.duration - length > slack || (own.has_duration && length - own.duration > slack)) {
      const expected = `${own.has_duration ? "lasts" : "has segments up to"} ${clock(own.duration)}`;
      return `This file lasts ${clock(length)}, but ${own.id} ${expected}. It may be another video.`;
    }
    if (!own.has_duration && length > own.duration) {
      own.duration = length;
      lanes.show(0, Infinity);
    }
    return "";
  }

  $("choose").onchange = async ({ target }) => {
    const [file] = target.files;
    const { video } = state;
    if (!file) return;
    target.value = "";
    // A page that is served without TLS cannot compute a digest.
    video.chosen = { name: file.name, fingerprint: crypto.subtle && (await fingerprintOf(file)) };
    video.address = URL.createObjectURL(file);
    player.open();
  };

  return { doubtAbout };
})();
