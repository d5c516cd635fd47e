// A report of labels has two versions of each video: the file's, and the one that the browser's
// edits give. They are never mixed. While `showsFile` is set, the stored edits stay as they are.
// The person's choice between them is an edit like any other.

const resuming = (() => {
  const MOST_ROWS = 30;
  let isAsking = false;

  function rowsOf(video, showsFile) {
    video.showsFile = showsFile;
    edits.replay(video);
    return saving.describedRows(video);
  }

  // Labels that would be saved alike have the same version.
  const versionOf = (video, showsFile) => saving.hash([...rowsOf(video, showsFile).keys()].join());

  // Returns whether the person must choose. An edit on this page shows that they have, unless the
  // page has been written again, or another has put its file in the log.
  function differs(video) {
    video.fileVersion ??= versionOf(video, true);
    video.page = `${document.lastModified} ${video.fileVersion}`;
    const last = [...video.edits.values()].findLast(
      ({ page, base }) => page === video.page || base,
    );
    video.showsFile = false;
    if (last?.page === video.page) return false;
    const isSame = versionOf(video, false) === video.fileVersion;
    // Only the file has its other columns.
    video.showsFile = !isSame || Object.keys(video.file.cells.all).length > 0;
    return !isSame && saving.hasLabels(video);
  }

  function answer(videos, usesFile) {
    const names = videos.map((video) => video.id);
    edits.makeAll(
      `Took the ${usesFile ? "file's" : "browser's"} labels for ${listed(names, 3)}`,
      videos.map((video) => [video, usesFile ? { base: video.file } : { isAnswer: true }]),
    );
    loadEdits();
  }

  function differences(video, hasButtons) {
    const versions = [rowsOf(video, false), rowsOf(video, true)];
    const cells = ["browser", "file"].map((side, index) => {
      const only = [...versions[index]].filter(([row]) => !versions[1 - index].has(row));
      const onclick = onSingleClick(() => answer([video], side === "file"));
      const button = element(
        "button",
        { onclick, ariaLabel: `${video.id}: ${side}` },
        `Take the ${side}'s`,
      );
      const texts = only.map(([, text]) => text);
      return element("span", {}, listed(texts, 3) || "nothing", hasButtons ? button : "");
    });
    return tableRow([video.id, ...cells]);
  }

  function ask(videos, title, text, [forFile, forBrowser]) {
    const header = tableRow(["Video", "Only in this browser", "Only in the file"], "th");
    const areSeveral = videos.length > 1;
    const rows = videos.slice(0, MOST_ROWS).map((video) => differences(video, areSeveral));
    const all = areSeveral ? ` for all ${number(videos.length)}` : "";
    showDialog(
      title,
      [element("table", {}, header, ...rows), `${text} Undo takes your answer back.`],
      {
        [forBrowser + all]: () => answer(videos, false),
        [forFile + all]: () => answer(videos, true),
      },
      false,
    );
  }

  function settle() {
    const videos = data.videos.filter(differs);
    if (isAsking) $("dialog").close();
    isAsking = videos.length > 0;
    const inFile = videos.filter((video) => rowsOf(video, true).size);
    if (inFile.length) {
      ask(
        inFile,
        `This browser holds other labels for ${counted(inFile.length, "video")}`,
        "The browser's labels may be your later edits, an earlier version, or another person's work.",
        ["Use the file", "Use the browser's labels"],
      );
    } else if (isAsking) {
      ask(
        videos,
        `This browser holds labels for ${counted(videos.length, "video")} that the file lacks`,
        "Keep the labels if the file covers only some videos. Remove them if you deleted their rows.",
        ["Remove the labels", "Keep the labels"],
      );
    }
  }

  // Neither answer is safe to assume, so Escape only brings the question back.
  $("dialog").addEventListener("close", () => isAsking && !$("dialog").open && loadEdits());

  return { settle };
})();
