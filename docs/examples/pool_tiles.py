"""Pool workers fill the tiles of one shared image, and are told when two tiles overlap."""

import multiprocessing
import os

import numpy as np

import strideview as sv


def paint(tile: sv.View, shade: int) -> None:
    with tile.map("w") as window:
        np.asarray(window)[...] = shade


if __name__ == "__main__":
    image = sv.zeros((512, 512), "uint8", memory="shared")
    with multiprocessing.Pool(4) as pool:
        # Each tile travels as a handle, so the workers write to the image itself.
        pool.starmap(paint, zip(image.tiles((128, 128)), range(1, 17), strict=True))
        print("the corner of each tile:", image[::128, ::128].tolist())

        with image[:128, :128].map("w"):
            pool.apply(paint, (image[128:256, 128:256], 99))  # It only touches: granted.
            try:
                pool.apply(paint, (image[127:256, 127:256], 99))  # One pixel too far.
            except sv.AliasError as error:
                print("AliasError:", error)
                print("it names this process:", error.conflicts[0].pid == os.getpid())
