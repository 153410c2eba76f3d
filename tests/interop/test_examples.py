"""The examples in docs/ that need other packages. One downloads a 91 MB checkpoint."""

from PIL import Image
from support import ROOT, example, run_page


def test_a_photograph_is_packed_as_numpy_packs_it(tmp_path):
    Image.effect_mandelbrot((333, 201), (-2, -1, 1, 1), 50).save(tmp_path / "a b.png")
    output = example("photo.py", tmp_path / "a b.png", tmp_path / "out.png")
    assert "frame: True" in output and "equal NumPy's" in output and "Pillow's bits" in output
    assert Image.open(tmp_path / "out.png").getpixel((0, 0)) == (114, 114, 114)


def test_a_real_checkpoint_is_sharded_with_no_copy():
    output = example("shard_checkpoint.py")
    assert "pages: True" in output and "reads: True" in output


def test_decoded_frames_become_a_batch():
    output = example("video_batch.py")
    assert "yuv420p bt601 limited" in output and "854 apart" not in output
    assert float(output.split("on average ")[1].split()[0]) < 1.5


def test_an_opengl_pixel_buffer_is_a_backend():
    assert example("opengl_buffer.py").splitlines() == [
        "top and bottom: [0, 0, 255] [255, 0, 0]",
        "OpenGL now reads: [255, 200, 0, 255, 255, 0, 0, 255]",
    ]


def test_a_data_loader_runs_epochs_with_an_early_exit():
    assert example("loader.py").count("256 samples, in batches of (32, 3, 224, 224)") == 3


def test_subscribers_outlast_a_killed_publisher():
    first, _, fast, slow = example("camera.py").splitlines()
    assert "(3, 640, 640) and (2, 3, 128, 64)" in first and "yuv420p" in first
    assert fast.endswith("2 publishers, 0 dropped") and "2 publishers" in slow
    assert not slow.endswith(" 0 dropped")


def test_a_rust_producer_feeds_a_python_consumer_by_name():
    assert "100 frames from Rust, in order: True" in example("consumer.py")


def test_the_recipes_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "canvas" in run_page(ROOT / "docs/recipes.md")
