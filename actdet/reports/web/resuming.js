// A report of labels has two versions of each video: the file's, and the one that the browser's
// edits give. They are never mixed. While `showsFile` is set, the stored edits stay as they are.

const resuming = (() => {
  const MOST_ROWS = 10;
  const keyOf = (video) => `actdet choice ${location.pathname} ${video.key}`;
  const lastStamp = (video) => [...video.edits.keys()].at(-1);
  // A choice holds through a reload, but not for a page that has been written again.
  const pageOf = (video) => `${document.lastModified} ${video.fileVersion}`;

  function versionOf(video, showsFile) {
    video.showsFile = showsFile;
    edits.replay(video);
    return saving.versionOf(video);
  }

  function choose(video, showsFile) {
    video.showsFile = showsFile;
    video.choice = { page: pageOf(video), stamp: lastStamp(video), showsFile };
    storage.set(keyOf(video), video.choice);
  }

  // Work in another report may have outdated the choice.
  function holds(video, choice) {
    if (choice?.page !== pageOf(video)) return false;
    if (choice.showsFile) return choice.stamp === lastStamp(video);
    const isReplaced = [...video.edits].some(([stamp, edit]) => edit.base && stamp > choice.stamp);
    return video.edits.has(choice.stamp) && !isReplaced;
  }

  // Returns whether the person must choose.
  function differs(video) {
    video.fileVersion ??= versionOf(video, true);
    // The stored one may be that of an older page at this path, which is still open.
    video.choice = [storage.get(keyOf(video)), video.choice].find((choice) => holds(video, choice));
    if (video.choice) {
      video.showsFile = video.choice.showsFile;
      return false;
    }
    const isSame = versionOf(video, false) === video.fileVersion;
    const hasWork = saving.hasLabels(video);
    if (isSame && video.edits.size) choose(video, false);
    else video.showsFile = true;
    return hasWork && !isSame;
  }

  function settle() {
    const videos = data.videos.filter(differs);
    if (!videos.length) return;
    const described = (video, showsFile) => {
      versionOf(video, showsFile);
      return `${counted(video.segments.filter(isAccepted).length, "segment")}, ${clock(lengthOf(checkedSpans(video)), 0)} checked`;
    };
    const rows = videos
      .slice(0, MOST_ROWS)
      .map((video) => tableRow([video.id, described(video, false), described(video, true)]));
    const use = (showsFile) => () => {
      for (const video of videos) choose(video, showsFile);
      loadEdits();
    };
    showDialog(
      `This browser holds other labels for ${counted(videos.length, "video")}`,
      [
        element("table", {}, tableRow(["Video", "In this browser", "In the file"], "th"), ...rows),
        "The browser's labels may be your later edits, an earlier version, or another person's work. If you use the " +
          "file, its labels replace the browser's once you edit or save them here. Undo takes that back.",
      ],
      { "Use the browser's": use(false), "Use the file": use(true) },
    );
  }

  // What has been saved is where the next report of these videos goes on.
  function keepSaved() {
    const videos = data.videos.filter((video) => video.showsFile && saving.hasLabels(video));
    if (videos.length) edits.makeAll(videos.map((video) => [video, {}]));
  }

  return { settle, choose, keepSaved };
})();
