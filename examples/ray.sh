#!/bin/sh
# Extracts a folder on a Ray cluster:  sh ray.sh HEAD:6379 /data/videos /data/features [OPTION]...
#
# Run it on one of the nodes. Every node needs actdet with its ray extra, and must see both folders
# under the same paths. Start the nodes with Ray's usage reports switched off:
#
#   ray start --head --port 6379 --disable-usage-stats     # on the first
#   ray start --address HEAD:6379 --disable-usage-stats    # on each of the others
address=$1 videos=$2 features=$3
shift 3
exec actdet extract --ray "$address" -o "$features" "$@" -- "$videos"
