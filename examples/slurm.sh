#!/bin/sh
# Extracts a folder in 100 parts, and then detects in all of it:
#
#   job=$(sbatch --parsable slurm.sh /data/videos)
#   sbatch --dependency=afterany:$job --wrap "actdet detect features -o timeline.csv"
#
# A task that runs out of time goes on where it stopped when the array is submitted again.
#SBATCH --array=1-100
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=12:00:00
exec actdet extract --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" -o features -- "$1"
