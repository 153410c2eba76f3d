"""A DataLoader of JPEG files, whose workers crop, flip, resize and normalise in one pass."""

import pathlib
import random
import tempfile
from functools import partial

import numpy as np
import torch
from PIL import Image

import strideview as sv

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
IMAGE = dict(size=(224, 224), channels_first=True, dtype="float32")
OPTIONS = {0: IMAGE | dict(scale=1 / (255 * STD), bias=-MEAN / STD)}


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: str) -> None:
        self.files = sorted(pathlib.Path(folder).glob("*.jpg"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        image = np.asarray(Image.open(self.files[index]).convert("RGB"))  # Some files are grey.
        height, width = (random.randint(side // 2, side) for side in image.shape[:2])
        top = random.randint(0, image.shape[0] - height)
        left = random.randint(0, image.shape[1] - width)
        crop = image[top : top + height, left : left + width]
        return crop[:, :: random.choice([1, -1])], int(self.files[index].stem)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for label in range(256):
            photo = Image.new("L", (100 + label, 300 - label), label)
            photo.convert("RGB" if label % 2 else "L").save(f"{folder}/{label}.jpg", quality=100)

        collate = partial(sv.collate, options=OPTIONS, to="torch")
        loader = torch.utils.data.DataLoader(
            Photos(folder), 32, shuffle=True, num_workers=2, collate_fn=collate
        )
        kept = next(iter(loader))  # Leaving an epoch early is fine, and so is keeping a batch.
        for epoch in range(3):
            seen = set()
            for images, labels in [kept, *loader] if epoch == 2 else loader:
                red = 255 * (images[:, 0].mean((1, 2)) * STD[0] + MEAN[0])
                assert torch.allclose(red, labels.float(), atol=1)
                seen.update(labels.tolist())
            print(f"epoch {epoch}: {len(seen)} samples, in batches of {tuple(images.shape)}")
