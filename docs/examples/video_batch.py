"""Takes the YUV frames that PyAV decodes into one normalised NCHW PyTorch batch.

python docs/examples/video_batch.py [your video]
"""

import io
import itertools
import sys

import av
import numpy as np
import torch
from PIL import Image

import strideview as sv

MEAN = np.array([0.485, 0.456, 0.406], "float32")
STD = np.array([0.229, 0.224, 0.225], "float32")


def test_card() -> io.BytesIO:
    """FFmpeg's test card as an MPEG-4 clip, 854 pixels wide, which no decoder leaves unpadded."""
    clip = io.BytesIO()
    card = av.open("testsrc=size=854x480:duration=1", format="lavfi")
    with card, av.open(clip, "w", "mp4") as out:
        stream = out.add_stream("mpeg4", rate=25, width=854, height=480)
        for frame in (*card.decode(), None):
            out.mux(stream.encode(frame))
    return io.BytesIO(clip.getvalue())


with av.open(sys.argv[1] if len(sys.argv) > 1 else test_card()) as video:
    frames = list(itertools.islice(video.decode(video=0), 8))

# One pass drops the padding, converts the colour, resizes, splits the channels and normalises.
pixels, batch = [sv.frame(frame) for frame in frames], torch.empty(len(frames), 3, 224, 224)
sv.resize(pixels, out=batch, channels_first=True, scale=1 / (255 * STD), bias=-MEAN / STD)
print(f"{pixels[0]!r}, rows {frames[0].planes[0].line_size} apart, into {tuple(batch.shape)}")

resized = [frame.to_image().resize((224, 224), Image.Resampling.BILINEAR) for frame in frames]
expected = (np.stack(resized) / 255 - MEAN) / STD
levels = abs(batch.permute(0, 2, 3, 1).numpy() - expected) * 255 * STD
print(f"on average {levels.mean():.1f} levels from PyAV's conversion and Pillow's resize")
