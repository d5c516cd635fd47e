#!/bin/sh
# Video -> features -> search by phrase -> timeline -> score, in the current folder.
set -eu
examples=$(dirname "$0")

backbone=i3d+siglip2
if ! actdet weights fetch i3d >/dev/null 2>&1; then
  echo "I3D's weights cannot be downloaded, so this demo runs without them."
  backbone=siglip2
fi

echo "The demo searches a clip for two phrases. Only the first happens in it, at its start."
printf '\n== Features\n'
features=$(actdet extract "$examples/bunny.mp4" --backbone "$backbone")
printf '\n== Timeline\n'
actdet detect "$features" -o found.json \
  --find "lying=a rabbit lies on the ground" \
  --find "driving=a car drives through snow"
printf '== Its score\n'
# The default protocol would add kappa, for which five seconds are too few.
actdet eval found.json "$examples/bunny.csv" --protocol activitynet
