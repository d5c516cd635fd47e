// The order in which unchecked stretches are offered for labelling. stretches.py describes them.

function labellingOrder(stretches, labelCounts, count) {
  const HALF_SECONDS = 2; // a cluster is half covered once so much of it is checked
  const HALF_SEGMENTS = 3; // a label is worth half as much once so many of it are checked
  const UNSURE_BELOW = 0.6, FEW = 10;
  const sizes = [], covered = [], offeredOf = new Map(), checkedIn = new Map(), checked = new Set(), offers = [];
  const increase = (counts, key) => counts.set(key, (counts.get(key) ?? 0) + 1);
  const coverage = (seconds) => seconds / (seconds + HALF_SECONDS);
  // Detections that were rejected count too, or a label that is always wrong would stay first.
  const seen = (label) => Math.max(labelCounts.get(label) ?? 0, offeredOf.get(label) ?? 0);

  function check(stretch) {
    checked.add(stretch);
    increase(checkedIn, stretch.video);
    for (const [label] of stretch.found) increase(offeredOf, label);
    for (const [cluster, seconds] of stretch.clusters) covered[cluster] += seconds;
  }

  // How much it adds to the clusters' coverage. A large cluster counts more, but not in proportion.
  function novelty({ clusters }) {
    const gain = (cluster, seconds) => coverage(covered[cluster] + seconds) - coverage(covered[cluster]);
    return clusters.reduce((sum, pair) => sum + Math.sqrt(sizes[pair[0]]) * gain(...pair), 0);
  }

  // Its detection that is most worth checking: a likely one, a doubtful one, or one of a rare label.
  function bestDetection({ found }) {
    let best = { worth: 0 };
    for (const [label, score] of found) {
      const worth = (score + 4 * score * (1 - score)) / (1 + seen(label) / HALF_SEGMENTS);
      if (worth > best.worth) best = { label, score, worth };
    }
    return best;
  }

  // For each stretch, how far it is from any checked one, and less in a video that has had more turns.
  function remoteness() {
    const gaps = [];
    stretches.forEach((stretch, i) => (gaps[i] = checked.has(stretch) ? 0 : (gaps[i - 1] ?? 0) + 1));
    for (let i = gaps.length - 1; i >= 0; i--) gaps[i] = Math.min(gaps[i], (gaps[i + 1] ?? 0) + 1);
    return stretches.map(({ video }, i) => gaps[i] / (1 + (checkedIn.get(video) ?? 0)));
  }

  function reasonFor({ stretch, unlike, detection: { label, score, worth } }) {
    if (worth > unlike / 2) {
      if (score < UNSURE_BELOW) return `the detector is unsure of ${label}`;
      return `it may show ${label}${(labelCounts.get(label) ?? 0) < FEW ? ", of which you have few examples" : ""}`;
    }
    if (!unlike) return "it spreads the labels over the footage";
    if (!checked.size) return "it shows much of what the footage holds";
    const isNew = stretch.clusters.some(([cluster]) => !covered[cluster]);
    return isNew ? "part of it is unlike anything checked" : "little that is like it has been checked";
  }

  for (const { clusters } of stretches) {
    for (const [cluster, seconds] of clusters) [sizes[cluster], covered[cluster]] = [(sizes[cluster] ?? 0) + seconds, 0];
  }
  stretches.filter((stretch) => stretch.isChecked).forEach(check);
  // Each offer is taken as checked for the next one, so that they differ from each other.
  while (offers.length < count && checked.size < stretches.length) {
    const novelties = stretches.map((stretch) => (checked.has(stretch) ? 0 : novelty(stretch)));
    const most = novelties.reduce((a, b) => Math.max(a, b)) || 1, remote = remoteness();
    let best = { worth: -1 };
    stretches.forEach((stretch, i) => {
      if (checked.has(stretch)) return;
      const unlike = novelties[i] / most, detection = bestDetection(stretch), worth = unlike + detection.worth;
      if (worth > best.worth || (worth === best.worth && remote[i] > remote[best.i])) best = { i, stretch, unlike, detection, worth };
    });
    offers.push({ stretch: best.stretch, reason: reasonFor(best) });
    check(best.stretch);
  }
  return offers;
}
