"""How near the default precision's features are to fp32's, on every fourth step of each video."""

import numpy as np
from common import features_of, print_header, print_row

from actdet.features import file


def cosines(name):
    default, exact = features_of(name), features_of(name, precision="fp32", stride=64)
    for video in default:
        b = file.load(exact[video]).rgb
        a = file.load(default[video]).rgb[::4][: len(b)]
        yield from (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


if __name__ == "__main__":
    print_header("Videos", "Steps", "Mean cosine", "Lowest")
    for name in ("reels", "home", "room"):
        values = list(cosines(name))
        print_row(name, len(values), f"{np.mean(values):.4f}", f"{min(values):.4f}")
