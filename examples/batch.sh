#!/bin/sh
# One timeline for a folder of videos. Run it again after a stop or with new videos: features that
# are finished are not made again.
#
#     sh batch.sh VIDEO_FOLDER OUTPUT_FOLDER [OPTIONS FOR DETECT...]
set -u
videos=${1:?name a folder of videos}
output=${2:?name a folder for the results}
shift 2

status=0
# A bad file gives status 1, and the other videos are finished all the same.
actdet extract "$videos" -o "$output/features" >/dev/null || status=$?
actdet detect "$output/features" -o "$output/timeline.json" -o "$output/timeline.csv" "$@" || status=$?
exit "$status"
