"""How often and for how long each action is seen.

python time_per_action.py VIDEO...
"""

import sys

import actdet

try:
    timeline = actdet.detect(sys.argv[1:], model="pdan")
except actdet.IncompleteError as error:
    # The failures are already logged, and the other videos are finished.
    timeline = error.result

# A row without a score is a span that could not be read.
segments = timeline.to_dataframe().dropna(subset="score").eval("seconds = end_s - start_s")
summary = segments.groupby(["video", "label"])["seconds"].agg(["count", "sum"])
print(summary.round(1).to_string())
