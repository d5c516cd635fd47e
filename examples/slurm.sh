#!/bin/sh
# Extracts a folder in 100 parts, and then detects in all of it:
#
#   job=$(sbatch --parsable slurm.sh /data/videos)
#   sbatch --dependency=afterany:$job --wrap "actdet detect features -o timeline.csv"
#
# A task that runs out of time goes on where it stopped when it is submitted again:
#
#   sbatch --array=7,42 slurm.sh /data/videos
#
# For another number of parts, name it after the folder each time:
#
#   sbatch --array=1-20 slurm.sh /data/videos 20
#
#SBATCH --array=1-100
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=12:00:00

# Not SLURM_ARRAY_TASK_COUNT, which counts only the tasks that were submitted this time.
parts=${2:-100}
exec actdet extract --shard "$SLURM_ARRAY_TASK_ID/$parts" -o features -- "$1"
