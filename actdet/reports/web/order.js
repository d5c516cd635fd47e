// The order in which unchecked stretches are offered for labelling. stretches.py describes them.

function labellingOrder(stretches, labelCounts, count) {
  const HALF_SEGMENTS = 3; // a label is worth half as much once so many of it are checked
  const UNSURE_BELOW = 0.6;
  const FEW = 10;
  const foundIn = new Map();
  const checkedIn = new Map();
  const checked = new Set();
  const offers = [];
  const increase = (counts, key) => counts.set(key, (counts.get(key) ?? 0) + 1);
  // Detections that were rejected count too, or a label that is always wrong would stay first.
  const seen = (label) => Math.max(labelCounts.get(label) ?? 0, foundIn.get(label) ?? 0);

  function check(stretch) {
    checked.add(stretch);
    increase(checkedIn, stretch.video);
    for (const [label] of stretch.found) increase(foundIn, label);
  }

  // The detection most worth checking: a likely one, a doubtful one, or one of a rare label.
  function bestDetection({ found }) {
    let best = { worth: 0 };
    for (const [label, score] of found) {
      const worth = (score + 4 * score * (1 - score)) / (1 + seen(label) / HALF_SEGMENTS);
      if (worth > best.worth) best = { label, score, worth };
    }
    return best;
  }

  // How far each stretch is from any checked one, and less in a video that has had more turns.
  function remoteness() {
    const gaps = [];
    stretches.forEach(
      (stretch, i) => (gaps[i] = checked.has(stretch) ? 0 : (gaps[i - 1] ?? 0) + 1),
    );
    for (let i = gaps.length - 1; i >= 0; i--) gaps[i] = Math.min(gaps[i], (gaps[i + 1] ?? 0) + 1);
    return stretches.map(({ video }, i) => gaps[i] / (1 + (checkedIn.get(video) ?? 0)));
  }

  function reasonFor({ label, score, worth }) {
    if (!worth) return "it spreads the labels over the footage";
    if (label === "unknown action") return "something moves";
    if (score < UNSURE_BELOW) return `the detector is unsure of ${label}`;
    return `it may show ${label}${(labelCounts.get(label) ?? 0) < FEW ? ", of which you have few examples" : ""}`;
  }

  stretches.filter((stretch) => stretch.isChecked).forEach(check);
  // Each offer is taken as checked for the next one, so that they differ from each other.
  while (offers.length < count && checked.size < stretches.length) {
    const remote = remoteness();
    let best = { worth: -1 };
    stretches.forEach((stretch, i) => {
      if (checked.has(stretch)) return;
      const detection = bestDetection(stretch);
      const { worth } = detection;
      if (worth > best.worth || (worth === best.worth && remote[i] > remote[best.i])) {
        best = { i, stretch, ...detection };
      }
    });
    offers.push({ stretch: best.stretch, reason: reasonFor(best) });
    check(best.stretch);
  }
  return offers;
}
