#!/bin/sh
# Writes subtitles beside each video, for a player to show:  sh loop.sh videos/*.mp4
status=0
for video in "$@"; do
  actdet detect --output="${video%.*}.vtt" -- "$video" || status=1
done
exit $status
