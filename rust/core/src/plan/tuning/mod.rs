//! Every cost and threshold of the copy engine. None of them affects a result, only a speed.
//!
//! They were fitted on AMD's Zen 3, 4 and 5, with `benches/sweep.py`. Those that follow from the
//! size of a cache are in [`caches`], and the cost model that ranks kernels is in [`costs`].

use std::ops::Range;

pub(crate) mod caches;
pub(super) mod costs;

/// Bytes in one lane of a vector: what SSE2 and NEON hold, and what AVX2 shuffles within.
pub(crate) const LANE: usize = 16;

/// Bytes in a cache line.
pub(crate) const LINE: usize = 64;

/// Bytes. A CPU at first takes addresses that are a multiple of this apart to be the same, so a load
/// waits for an earlier store there. Behind a non-temporal store, that can halve the speed.
pub(crate) const ALIASED: usize = 4 << 10;

// When to plan.

/// Items. Up to this many are copied straight from their layouts: sorting the axes would cost more.
pub(crate) const FEW_ITEMS: usize = 100;

/// Items. The same for borrowed slices, where no lease hides the cost of looking up a plan.
pub(crate) const FEW_BORROWED_ITEMS: usize = 256;

/// Units. Below these counts a hasty plan does not look for a transpose or a shuffle, for a braid,
/// or for a weave: the search would take longer than moving the units one by one.
pub(super) const WORTH_PLANNING: usize = 512;
pub(super) const WORTH_BRAIDING: usize = 4096;
pub(super) const WORTH_WEAVING: usize = 8192;

/// Units moved one by one in the time that it takes to work out a shuffle's masks for one byte.
pub(super) const UNITS_PER_MASK_BYTE: usize = 128;

/// Bytes copied in the time that a hasty plan takes to make, and a thorough one.
pub(crate) const HASTY_PLAN_BYTES: usize = 4 << 10;
pub(crate) const THOROUGH_PLAN_BYTES: usize = 64 << 10;

/// Bytes, read and written. From here a thorough plan repays itself in one run.
pub(crate) const THOROUGH_FROM: usize = 4 << 20;

/// Bytes of source. A smaller copy takes as long to look up as to plan.
pub(crate) const REMEMBER_FROM: usize = 512;

/// Geometries that a thread remembers. They are searched in turn.
pub(crate) const REMEMBERED: usize = 16;

// Threads.

/// Bytes. A plain copy up to this size has one thread, since a cache line takes 45 to 285 ns to
/// reach another core. If its geometry is new, it is not tiled either.
pub(crate) const ONE_THREAD: usize = 128 << 10;

/// Bytes, read and written, that make one more thread worth waking.
pub(crate) const PER_THREAD: usize = 192 << 10;

/// Whole rows move about this many times faster than items, which scales the two sizes above.
pub(crate) const EASE_OF_ROWS: usize = 3;

/// Items in a row, from which a copy of rows counts as easy.
pub(crate) const EASY_ROW: usize = 256;

/// Tiles that a thread claims at once, at most, before it looks whether the copy is still wanted.
pub(crate) const MAX_CLAIM: usize = 256;

/// Such claims in each thread's share, so that a late thread can still take some over.
pub(crate) const CLAIMS: usize = 16;

// Caching. Sizes are of the bytes that a whole copy or batch reads and writes.

/// Copies that get trials. A smaller one fits a core's own caches, and a larger one fits none.
pub(crate) const TRIED: Range<usize> = (1 << 20)..(128 << 20);

/// Until a trial knows better, a copy is prefetched from this size. It is non-temporal from the first of
/// the next if its runs are short, and otherwise from the second.
pub(crate) const PREFETCH_FROM: usize = 4 << 20;
pub(crate) const NON_TEMPORAL_FROM: [usize; 2] = [24 << 20, 44 << 20];

/// Runs of the source that the hardware prefetches at once.
pub(super) const FOLLOWED_RUNS: usize = 16;

/// Copies of a geometry before its first trial. Fewer would not repay it.
pub(crate) const COPIES_BEFORE_TRIAL: u32 = 5;

/// Copies that each way gets in a trial. The first makes its plan and fills the cache.
pub(crate) const TRIAL_COPIES: u32 = 3;

/// The pause after a trial, as a multiple of the time that it lost: at first or while times are
/// changing, and at most.
pub(crate) const PATIENCE: [u32; 2] = [8, 64];

/// Geometries whose trials a thread remembers.
pub(crate) const TRIALS_KEPT: usize = 32;

// Tiles.

/// Bytes in a tile that cuts across the runs of both sides. It is larger than the first-level
/// cache, to keep those runs long. Larger ones gained nothing: the second level's bandwidth binds.
pub(super) const CROSSING_TILE: usize = 64 << 10;

/// Bytes in the runs of a prefetched tile, in the destination and the source, and the fewest in all
/// of it. It is a thin band, so that lines are used soon after they arrive: AMD's CPUs prefetch into
/// the first-level cache, whichever is asked for.
pub(super) const BAND_RUNS: [usize; 2] = [8 * LINE, 2 * LINE];
pub(super) const BAND: usize = 16 << 10;

/// Bytes, at most, in a tile that a single pass copies, and that so need not fit a cache.
pub(super) const ONE_PASS_TILE: usize = 256 << 10;

/// Bytes in a tile, above which scratch has no room for a second copy of it.
pub(super) const ROOM_FOR_TWO: usize = 256 << 10;

/// Bytes in a run of the destination, from which its stores are non-temporal. A cache line that a run only
/// partly covers must be read first, and such ends gain nothing.
pub(crate) const NON_TEMPORAL_RUN: usize = 4 * LINE;

/// A tile reaches a margin into the next only if it is at least this many times as long.
pub(super) const MARGINS_PER_TILE: usize = 6;

/// Bytes in a run, below which runs are joined up in scratch before their non-temporal stores.
pub(crate) const JOINED_RUN: usize = 32 * LINE;

/// Cache lines of one side of a tile, at most, that are prefetched. A tile with more uses so little
/// of each that they would evict one another.
pub(super) const MAX_PREFETCHED_LINES: usize = 6144;

/// Cache lines that should fit at once. With fewer, the destination's runs get short.
pub(super) const WANTED_LINES: usize = 64;

// Kernels.

/// Units on a track. Shorter tracks are mostly loop overhead, and become a table of offsets.
pub(super) const SHORT_TRACK: usize = 16;

/// Units in such a table: the fewest that gain, enough to stop growing it, and the most.
pub(super) const TABLE_UNITS: [usize; 3] = [10, 24, 256];

/// Columns in a strip of a transpose, at most.
pub(super) const WIDEST_STRIP: usize = 256;

/// Bytes between columns, beyond which the hardware's prefetcher no longer follows them.
pub(super) const DISTANT: usize = 1536;

/// Elements. Shorter rows are gathered into longer ones before they are converted.
pub(super) const LONG_ROW: usize = 32;

/// Elements in a row that a conversion stores past the cache by itself. Few of its cache lines are partial.
pub(super) const NON_TEMPORAL_ROW: usize = 2048;

/// Bytes. From here the C library's `memcpy` repays its call.
pub(crate) const MEMCPY_FROM: usize = 2048;

/// Bytes of a kernel's output between two turns at prefetching and writing out. A turn spills the
/// kernel's registers, so shorter ones cost more; longer ones leave the memory idle.
pub(crate) const TURN: usize = 2048;

/// Runs. The partial cache lines at the ends of a non-temporal run are prefetched this far ahead.
pub(crate) const ENDS_AHEAD: usize = 12;

// Overlap.

/// Bytes in a box of a copy that overlaps itself, at least: the second-level cache holds a few.
pub(crate) const OVERLAPPING_BOX: usize = 512 << 10;

/// Such boxes, at about the most. Each is compared with every other.
pub(crate) const OVERLAPPING_BOXES: usize = 256;

// Batches.

/// Bytes in a chunk that is written directly, at most: enough to repay looking up its plans.
pub(crate) const DIRECT_CHUNK: usize = 1 << 20;

/// Chunks for each thread, at least, so that the threads finish together.
pub(crate) const CHUNKS_PER_THREAD: usize = 8;

/// Bytes in a chunk whose cache lines are visited more than once, so that they should stay near.
pub(crate) const NEAR_CHUNK: usize = 32 << 10;

/// Bytes of output. A smaller batch is one chunk, and never goes through scratch.
pub(crate) const SMALL_BATCH: usize = 2 << 10;

/// Bytes that a source has in one piece in the output. Below the first, sources share most cache
/// lines. Below the second, they are quicker to interleave by vectors than to move one by one.
pub(crate) const INTERLEAVED: [usize; 2] = [4 * LINE, LANE];

/// Bytes in a source or a picked row, from which it repays a planned copy of its own.
pub(crate) const OWN_COPY: usize = 4 << 10;

/// Bytes of picked rows that are prefetched at a time, and the fewest and most rows that this may be.
pub(crate) const PICKS_AHEAD: (usize, [usize; 2]) = (4 << 10, [1, 32]);

/// Bytes at the start of a picked row that are prefetched. The hardware finds the rest.
pub(crate) const PICKED_HEAD: usize = 16 * LINE;

/// Bytes that the picks range over, below which they are near enough not to be prefetched.
pub(crate) const NEAR_PICKS: usize = 256 << 10;

// Encoded arrays and resizes.

/// A step between columns, above which each is decoded alone, and not with those that lie between.
pub(crate) const FAR_COLUMNS: usize = 64;

/// Codes that are unpacked at a time: enough to repay the copies that bring them and their scales.
pub(crate) const CODES_AT_ONCE: usize = 128 << 10;

/// Bytes in a chunk of a resize, before any cast.
pub(crate) const RESIZED_CHUNK: usize = 64 << 10;

/// Bytes in the rows that one row of a resize reads, above which its columns are done in parts.
pub(crate) const RING: usize = 2 << 20;

/// The tables that a thread keeps, and the most pixels that both ends of one's axis may have.
pub(crate) const TABLES_KEPT: usize = 8;
pub(crate) const KEPT_TABLE: usize = 16 << 10;
