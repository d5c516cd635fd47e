// The order in which unchecked stretches are offered for labelling. stretches.py describes them.

function labellingOrder(stretches, labelCounts, count) {
  const worth = ([label, score]) => score / (1 + (labelCounts.get(label) ?? 0));
  const offers = stretches.filter((stretch) => !stretch.isChecked).map((stretch) => {
    const best = stretch.found.reduce((a, b) => (a && worth(a) >= worth(b) ? a : b), null);
    const reason = best ? `it may show ${best[0]}` : "nothing near it is checked";
    return { stretch, reason, worth: best ? worth(best) : 0 };
  });
  return offers.sort((a, b) => b.worth - a.worth).slice(0, count).map(({ stretch, reason }) => ({ stretch, reason }));
}
