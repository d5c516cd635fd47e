// A report of labels has two versions of each video: the file's, and the one that the browser's
// edits give. They are never mixed. While `showsFile` is set, the stored edits stay as they are.

const resuming = (() => {
  const MOST_ROWS = 10;
  const PREFIX = "actdet choice ";
  let isAsking = false;

  const keyOf = (video) => `${PREFIX}${location.pathname} ${video.key}`;
  const lastStamp = (video) => [...video.edits.keys()].at(-1);
  // A choice holds through a reload, but not for a page that has been written again.
  const pageOf = (video) => `${document.lastModified} ${video.fileVersion}`;

  function rowsOf(video, showsFile) {
    video.showsFile = showsFile;
    edits.replay(video);
    return saving.describedRows(video);
  }

  // Labels that would be saved alike have the same version.
  const versionOf = (video, showsFile) => saving.hash([...rowsOf(video, showsFile).keys()].join());

  function choose(video, showsFile) {
    video.showsFile = showsFile;
    video.choice = { page: pageOf(video), stamp: lastStamp(video), showsFile };
    storage.set(keyOf(video), video.choice);
  }

  function forget(video) {
    Object.assign(video, { showsFile: true, choice: undefined });
    storage.remove(keyOf(video));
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
    video.showsFile = !isSame;
    if (isSame && video.edits.size) choose(video, false);
    return hasWork && !isSame;
  }

  function differences(video) {
    const [own, inFile] = [rowsOf(video, false), rowsOf(video, true)];
    const onlyIn = (rows, others) => {
      const texts = [...rows].filter(([row]) => !others.has(row)).map(([, text]) => text);
      return listed(texts, 3) || "nothing";
    };
    return tableRow([video.id, onlyIn(own, inFile), onlyIn(inFile, own)]);
  }

  // The last answer has the focus, so it is the one that loses nothing.
  function ask(videos, title, text, answers) {
    const header = tableRow(["Video", "Only in this browser", "Only in the file"], "th");
    const use = (showsFile) => () => {
      for (const video of videos) choose(video, showsFile);
      loadEdits();
    };
    showDialog(
      title,
      [
        element("table", {}, header, ...videos.slice(0, MOST_ROWS).map(differences)),
        text,
        "The browser keeps its labels until you edit or save on this page. Even then, undo can restore them.",
      ],
      Object.fromEntries(answers.map(([answer, showsFile]) => [answer, use(showsFile)])),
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
        [
          ["Use the file", true],
          ["Use the browser's labels", false],
        ],
      );
    } else if (isAsking) {
      ask(
        videos,
        `This browser holds labels for ${counted(videos.length, "video")} that the file lacks`,
        "Keep the labels if the file covers only some videos. Remove them if you deleted their rows.",
        [
          ["Remove the labels", true],
          ["Keep the labels", false],
        ],
      );
    }
  }

  // Neither answer is safe to assume, so Escape only brings the question back.
  $("dialog").addEventListener("close", () => isAsking && !$("dialog").open && loadEdits());

  const isAnswer = (key) => isAsking && key.startsWith(PREFIX);

  return { settle, choose, forget, isAnswer };
})();
