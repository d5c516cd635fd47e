// The video, or the segments' pictures where it cannot be played.

const player = (() => {
  const SPEEDS = [0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8, 16];
  const video = $("video");

  const GLIMPSE_S = 0.5; // a paused picture counts as showing so much to either side
  const whyUnplayable = () =>
    state.video.chosen
      ? "This browser cannot play that file. Run actdet report again with --videos, which makes a copy that it can."
      : `${state.video.played ?? state.video.id} has moved, or this browser cannot play it.`;

  // A seek goes a little into its frame, because at the very edge a browser may show the one
  // before.
  const margin = () => Math.min(0.001 * state.video.stretch, state.video.frame_s / 4);
  const isPlaying = () => !video.hidden && !video.paused;
  const timeShown = () =>
    clamp(
      video.currentTime * state.video.stretch - (video.ended ? 0 : margin()),
      0,
      state.video.duration,
    );
  const now = () => (isPlaying() ? timeShown() : state.time);
  const isAtEnd = () => (!video.hidden && video.ended) || now() >= state.video.duration;

  function standIn(problem, canPlay = false) {
    video.pause();
    video.hidden = $("screen").hidden = Boolean(problem);
    $("chosen").hidden = Boolean(problem) || !state.video.chosen;
    $("chosen-name").textContent = `Playing ${state.video.chosen?.name}`;
    $("stand-in").hidden = !problem;
    $("problem").textContent = problem;
    $("play-anyway").hidden = !canPlay;
    showPicture();
  }

  function showPicture() {
    const isHere = (segment) => pictureOf(segment) && overlaps(segment, [state.time, state.time]);
    const picture = pictureOf([state.selected, ...state.video.segments].find(isHere));
    $("still").hidden = !picture;
    if (picture) $("still").src = picture;
  }

  // An actor's box is that of the present tick. It has none while it is absent.
  function boxOf({ box, tracks }) {
    if (!tracks) return box;
    const [{ start_s, rate, boxes }] = tracks;
    return boxes[Math.floor((state.time - start_s) * rate)];
  }

  function labelsOf(subject) {
    const isNow = (s) => s.subject === subject && s.start <= state.time && state.time <= s.end;
    return [
      ...new Set(
        state.video.segments
          .filter(isNow)
          .filter(isShown)
          .map((s) => s.label),
      ),
    ];
  }

  function showRegions() {
    const { regions, size } = state.video;
    const shape = (tag, attributes, text = "") => {
      const made = document.createElementNS($("regions").namespaceURI, tag);
      for (const entry of Object.entries(attributes)) made.setAttribute(...entry);
      return Object.assign(made, { textContent: text });
    };
    if (size) $("regions").setAttribute("viewBox", `0 0 ${size.join(" ")}`);
    $("regions").replaceChildren(
      ...(size ? regions : []).filter(boxOf).flatMap((region) => {
        const [{ name, tracks }, [x, y, width, height]] = [region, boxOf(region)];
        const style = { class: name === state.subject ? "current" : "", "font-size": size[1] / 20 };
        if (!tracks) {
          return [
            shape("rect", { x, y, width, height, ...style }),
            shape("text", { x, y, dx: ".3em", dy: "1.1em", ...style }, name),
          ];
        }
        const box = shape("rect", { x, y, width, height, ...style, "pointer-events": "all" });
        // Not on a click: while the video plays, the box is replaced before the button is up.
        box.onpointerdown = () => setSubject(name);
        const isRight = x + width / 2 > size[0] / 2;
        const beside = isRight
          ? { x, dx: "-.3em", "text-anchor": "end" }
          : { x: x + width, dx: ".3em" };
        const lines = [name, ...labelsOf(name)].map((text, row) =>
          shape("text", { ...beside, y: Math.max(y, 0), dy: `${row + 1}em`, ...style }, text),
        );
        return [box, ...lines];
      }),
    );
  }

  function open() {
    standIn(state.video.address ? "" : whyUnplayable());
    if (state.video.address) video.src = state.video.address;
  }

  function onLoaded() {
    // With a codec that it lacks, a browser may play the sound alone.
    if (!video.videoWidth) return standIn(whyUnplayable());
    const doubt = choosing.doubtAbout(video.duration * state.video.stretch);
    if (doubt) standIn(doubt, true);
    setSpeed();
    seek(state.time);
    video.controls = true;
  }

  const isDamaged = () => video.error?.code === MediaError.MEDIA_ERR_DECODE;

  function seek(time) {
    bouts.all(); // which extends them to here
    state.time = clamp(time, 0, state.video.duration);
    checking.noteShown([state.time - GLIMPSE_S, state.time + GLIMPSE_S]);
    video.controls = false; // after a seek, they cover the picture with a spinner
    if (isDamaged()) open();
    else if (video.hidden) showPicture();
    else video.currentTime = (state.time + margin()) / state.video.stretch;
    lanes.revealTime(state.time);
  }

  function step(frames) {
    const { frame_s } = state.video;
    const frame = Math.floor((now() + margin()) / frame_s);
    video.pause();
    seek((frame + frames) * frame_s);
  }

  function follow() {
    if (video.hidden || !video.readyState) return;
    bouts.all();
    const before = state.time;
    // One limit for both sides, or a tick just before the end would let the video play on.
    const limit = state.offered?.end - margin();
    state.time = timeShown();
    if (!video.seeking && before < state.time) checking.noteShown([before, state.time]);
    if (isPlaying() && !video.seeking && before < limit && state.time >= limit) {
      video.pause();
      seek(state.offered.end);
    }
    if (state.video.regions.some((region) => region.tracks)) showRegions();
    lanes.revealTime(state.time);
  }

  // Chromium drops a paused frame that comes while it still draws the one before, and goes on
  // showing the old one. So a quick seek is made once more when all is at rest.
  const QUICK_MS = 500;
  const REST_MS = 150;
  const repeat = { soughtAt: 0, timer: null, target: null };
  const isRepeating = () => video.currentTime === repeat.target;

  function onSeeking({ timeStamp }) {
    clearTimeout(repeat.timer);
    if (isRepeating()) return;
    Object.assign(repeat, { soughtAt: timeStamp, target: null });
    follow();
  }

  function onSeeked({ timeStamp }) {
    if (isRepeating() || timeStamp - repeat.soughtAt > QUICK_MS) return;
    repeat.timer = setTimeout(() => {
      if (!video.paused || video.seeking || video.ended) return;
      video.currentTime += 0.00001; // a seek to the very same time is skipped
      repeat.target = video.currentTime;
    }, REST_MS);
  }

  function followWhilePlaying() {
    if (!isPlaying()) return;
    follow();
    requestAnimationFrame(followWhilePlaying);
  }

  function pause() {
    state.time = now();
    video.pause();
  }

  function toggle() {
    // A pause that comes before the video has begun to play rejects the promise, and is no fault.
    if (isPlaying()) pause();
    else if (!video.hidden) video.play().catch(() => {});
  }

  // Browsers refuse rates outside these bounds.
  const setSpeed = () =>
    (video.playbackRate = clamp($("speed").value / state.video.stretch, 1 / 16, 16));

  function changeSpeed(by) {
    $("speed").selectedIndex = clamp($("speed").selectedIndex + by, 0, SPEEDS.length - 1);
    setSpeed();
  }

  $("speed").append(
    ...SPEEDS.map((value) => element("option", { value, selected: value === 1 }, `${value}×`)),
  );
  $("speed").onchange = setSpeed;
  video.onplay = () => {
    if (document.activeElement.matches("input")) document.activeElement.blur();
    followWhilePlaying();
  };
  video.onpause = follow;
  video.onseeking = onSeeking;
  video.onseeked = onSeeked;
  video.onended = () => {
    follow();
    bouts.endAll();
  };
  video.onerror = () =>
    standIn(
      isDamaged()
        ? "The browser cannot decode the video here. Click on another time to go on."
        : whyUnplayable(),
    );
  video.onpointermove = video.onpointerdown = () => (video.controls = true);
  video.onloadedmetadata = onLoaded;
  // While its own controls have the focus, Chromium keeps every key from the page.
  video.onfocus = () => video.blur();
  $("play-anyway").onclick = () => {
    state.video.chosen.isTrusted = true;
    standIn("");
    seek(state.time);
  };
  return { open, showRegions, seek, step, toggle, pause, changeSpeed, now, isPlaying, isAtEnd };
})();
