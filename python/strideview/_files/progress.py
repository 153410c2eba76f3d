"""The bar that `strideview convert` shows on a terminal."""

import sys
import time


class Bar:
    def __init__(self) -> None:
        self.start = self.shown = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if (now := time.monotonic()) - self.shown < 0.1 and 0 < done < total:
            return
        part, self.shown = done / total if total else 1, now
        line = f"\r[{'#' * int(30 * part):30}] {part:4.0%} of {total / 1e6:,.0f} MB"
        if done and now > self.start:
            rate = done / (now - self.start)
            minutes, seconds = divmod(round((total - done) / rate), 60)
            line += f", {rate / 1e6:5,.0f} MB/s, {minutes}:{seconds:02} left "
        print(line, end="", file=sys.stderr, flush=True)
