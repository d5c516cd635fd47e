"""What X-CLIP loses without its prompt generator, in naming the middle step of each cut."""

import numpy as np
import torch
from common import DATA, percent, print_header, print_row
from torch.nn import functional as F

import actdet
from actdet.backbones.xclip import XClip
from actdet.runtimes.pytorch import ClipEncoder
from actdet.search.evidence import kinetics_labels
from actdet.video import Video, picture


def middle_clips():
    for name, video in actdet.read(DATA / "reels/labels.csv").videos.items():
        with Video(DATA / "reels" / f"{name}.mp4") as reel:
            frames = list(reel.frames(25, picture.whole))
        for cut in video.segments:
            first = round(25 * (cut.start + cut.end) / 2) - 8
            pixels = torch.from_numpy(np.stack(frames[first : first + 16 : XClip.frame_step]))
            yield pixels[None], cut.label


def main():
    backbone, labels = XClip(), kinetics_labels()
    model = backbone.model
    texts = torch.cat(
        [
            model.text_projection(model.text_model(**tokens).pooler_output)
            for tokens in backbone.tokenise(labels)
        ]
    )
    seen = []
    model.vision_model.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    ranks = {"with the prompt generator": [], "without": []}
    for clip, label in middle_clips():
        feature = ClipEncoder(model, backbone)(clip)[0]
        patches = (
            model.prompts_visual_layernorm(seen.pop()[:, 1:]) @ model.prompts_visual_projection
        )
        adapted = texts + model.prompts_generator(texts[None], patches.mean(0, keepdim=True))[0]
        for found, embedded in zip(ranks.values(), (adapted, texts), strict=True):
            similarity = F.normalize(embedded) @ feature
            found.append(int((similarity > similarity[labels.index(label)]).sum()))
    print_header("X-CLIP", "First of 400", "Among the first 5")
    for name, found in ranks.items():
        print_row(name, *(percent(np.mean(np.array(found) < top)) for top in (1, 5)))


if __name__ == "__main__":
    main()
