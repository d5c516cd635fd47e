#!/bin/sh
# Video -> features -> both ready detectors -> timeline -> score, in the current folder.
set -eu
examples=$(dirname "$0")
video=$examples/bunny.mp4

if actdet weights fetch i3d >/dev/null 2>&1; then
  echo "I3D names the 400 human actions of Kinetics, so expect odd names for a cartoon rabbit."
  backbone=i3d labels=$examples/bunny.kinetics.csv
  set --
else
  echo "I3D's weights cannot be downloaded, so this demo runs with X-CLIP and --find."
  backbone=xclip labels=$examples/bunny.phrases.csv
  set -- --find "a cartoon rabbit crawls out of a hole" --find "a cartoon rabbit stretches its arms"
fi

printf '\n== Features\n'
features=$(actdet extract "$video" --backbone "$backbone")
for model in pdan tb-ssad; do
  printf '\n== Timeline from %s\n' "$model"
  actdet detect "$features" --model "$model" "$@" -o "$model.json"
  printf '== Score of its whole ranked list (--threshold 0)\n'
  actdet detect "$features" --model "$model" "$@" --threshold 0 -o "$model.all.json" >/dev/null
  actdet eval "$model.all.json" "$labels"
done
