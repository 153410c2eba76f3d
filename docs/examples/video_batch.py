"""Takes frames that PyAV decodes, with their real pitch, into one normalised NCHW PyTorch batch.

python docs/examples/video_batch.py [your video]
"""

import io
import itertools
import sys

import av
import numpy as np
import torch

import strideview as sv

MEAN = np.array([0.485, 0.456, 0.406], "float32")[:, None, None]
STD = np.array([0.229, 0.224, 0.225], "float32")[:, None, None]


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
    frames = [
        frame.reformat(format="rgb24") for frame in itertools.islice(video.decode(video=0), 8)
    ]

width, height = frames[0].width, frames[0].height
batch = torch.empty(len(frames), 3, height, width)
for frame, slot in zip(frames, sv.view(batch), strict=True):
    plane = frame.planes[0]
    (pixels,) = sv.planes(plane, "rgb", width, height, pitch=plane.line_size)
    # One pass drops the padding, splits the channels, converts and normalises.
    sv.copyto(slot, pixels.transpose(2, 0, 1), scale=1 / (255 * STD), bias=-MEAN / STD)

print(f"rows of {3 * width} bytes, {plane.line_size} apart, into {tuple(batch.shape)}")
expected = np.stack([(f.to_ndarray().transpose(2, 0, 1) / 255 - MEAN) / STD for f in frames])
print("equal to PyAV's own arrays, normalised:", np.allclose(batch, expected, atol=1e-5))
