// The video, or the segments' pictures where it cannot be played.

const player = (() => {
  const video = $("video");

  function standIn(isNeeded) {
    video.hidden = isNeeded;
    $("stand-in").hidden = !isNeeded;
    showPicture();
  }

  function showPicture() {
    const covers = (segment) => segment?.start <= state.time && state.time < segment.end;
    const segment = covers(state.selected) ? state.selected : state.video.segments.find(covers);
    const picture = pictureOf(segment);
    $("still").hidden = !picture;
    if (picture) $("still").src = picture;
  }

  function open() {
    video.pause();
    standIn(!state.video.address);
    if (state.video.address) video.src = state.video.address;
  }

  function seek(time) {
    state.time = clamp(time, 0, state.video.duration);
    if (video.hidden) showPicture();
    else video.currentTime = state.time;
    lanes.redraw();
  }

  function follow() {
    if (video.hidden) return;
    state.time = video.currentTime;
    if (!video.paused) {
      if (state.time > state.to || state.time < state.from) lanes.show(state.time, state.to - state.from);
      requestAnimationFrame(follow);
    }
    lanes.redraw();
  }

  function toggle() {
    if (!video.hidden) video.paused ? video.play() : video.pause();
  }

  video.onplay = follow;
  video.onseeking = () => video.paused && follow();
  video.onerror = () => standIn(true);
  // With a codec that it lacks, a browser may play the sound alone.
  video.onloadedmetadata = () => (video.videoWidth ? seek(state.time) : standIn(true));
  $("choose").onchange = ({ target }) => {
    state.video.address = URL.createObjectURL(target.files[0]);
    open();
  };
  return { open, seek, toggle, pause: () => video.pause() };
})();
