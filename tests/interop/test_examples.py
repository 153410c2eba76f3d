"""The examples in docs/ that need other packages. One downloads a 91 MB checkpoint."""

from PIL import Image
from support import example


def test_a_photograph_is_packed_as_numpy_packs_it(tmp_path):
    Image.effect_mandelbrot((333, 201), (-2, -1, 1, 1), 50).save(tmp_path / "a b.png")
    output = example("photo.py", tmp_path / "a b.png")
    assert "frame: True" in output and "equal NumPy's" in output


def test_a_real_checkpoint_is_sharded_with_no_copy():
    output = example("shard_checkpoint.py")
    assert "pages: True" in output and "reads: True" in output


def test_decoded_frames_become_a_batch():
    output = example("video_batch.py")
    assert "normalised: True" in output and "2562 bytes" in output and "2562 apart" not in output


def test_an_opengl_pixel_buffer_is_a_backend():
    assert example("opengl_buffer.py").splitlines() == [
        "top and bottom: [0, 0, 255] [255, 0, 0]",
        "OpenGL now reads: [255, 200, 0, 255, 255, 0, 0, 255]",
    ]


def test_a_data_loader_runs_epochs_with_an_early_exit():
    assert example("loader.py").count("256 samples, in batches of (32, 3, 224, 224)") == 3


def test_subscribers_outlast_a_killed_publisher():
    fast, slow = example("camera.py").splitlines()[-2:]
    assert fast.endswith("2 publishers, 0 dropped") and "2 publishers" in slow
    assert not slow.endswith(" 0 dropped")


def test_a_rust_producer_feeds_a_python_consumer_by_name():
    assert "100 frames from Rust, in order: True" in example("consumer.py")
