"""A DataLoader whose workers repack and normalise each batch into recycled shared memory."""

from functools import partial

import numpy as np
import torch

import strideview as sv


class Photos(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 256

    def __getitem__(self, index: int) -> dict[str, object]:
        image = np.full((224, 224, 3), index, np.uint8)
        return {"image": image, "words": np.arange(1 + index % 7), "label": index}


options = {
    "image": dict(axes=(2, 0, 1), dtype="float32", scale=1 / 255),
    "words": dict(pad=-1),
}

if __name__ == "__main__":
    collate = partial(sv.collate, options=options, to="torch")
    loader = torch.utils.data.DataLoader(
        Photos(), 32, shuffle=True, num_workers=2, collate_fn=collate
    )
    kept = next(iter(loader))  # Leaving an epoch early is fine, and so is keeping a batch.
    for epoch in range(3):
        labels = []
        for batch in [kept, *loader] if epoch == 2 else loader:
            images, label = batch["image"], batch["label"]
            assert torch.allclose(images.mean((1, 2, 3)) * 255, label.float(), atol=0.1)
            labels += label.tolist()
        print(f"epoch {epoch}: {len(set(labels))} samples, in batches of {tuple(images.shape)}")
