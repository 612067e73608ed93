import hashlib
import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import images
from support.images import load
from support.training import TINY_IMAGES

import tal_study
from tal_study import InputError
from tal_study.data.decode import decode
from tal_study.data.depth import range_around, to_bytes

# Two classes of two training images and a test image. One class is darker, and must stay so.
SHADES = np.random.RandomState(0).randint(0, 256, (2, 3, 8, 8)) // np.array([8, 1]).reshape(2, 1, 1, 1)


def encoded(values, format):
    buffer = io.BytesIO()
    Image.fromarray(values).save(buffer, format)
    return buffer.getvalue()


def colour_png(values):
    """Pillow cannot write 16 bits a colour."""
    rows = b"".join(b"\0" + np.repeat(row, 3).astype(">u2").tobytes() for row in values)
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def written(encode):
    paths = []
    for split, indices in (("train", (0, 1)), ("test", (2,))):
        for label, index in ((label, index) for label in (0, 1) for index in indices):
            paths.append(Path(f"photos/{split}/{label}/{index}.png"))
            paths[-1].parent.mkdir(parents=True, exist_ok=True)
            paths[-1].write_bytes(encode(SHADES[label, index]))
    return paths, np.concatenate([SHADES[:, :2].reshape(4, 8, 8), SHADES[:, 2]])[..., None]


DEEP = {
    "16-bit PNG": lambda shade: encoded((shade * 257).astype(np.uint16), "PNG"),
    "12-bit PNG": lambda shade: encoded((shade * 16).astype(np.uint16), "PNG"),
    "16-bit colour": lambda shade: colour_png(shade * 257),
    "12-bit colour": lambda shade: colour_png(shade * 16),
    "16-bit PGM": lambda shade: b"P5 8 8 65535\n" + (shade * 257).astype(">u2").tobytes(),
    "12-bit PGM": lambda shade: b"P5 8 8 4095\n" + (shade * 16).astype(">u2").tobytes(),
    "32-bit TIFF": lambda shade: encoded(shade.astype(np.int32), "TIFF"),
    "float to 1": lambda shade: encoded((shade / 255).astype(np.float32), "TIFF"),
    "float to 255": lambda shade: encoded(shade.astype(np.float32), "TIFF"),
    "signed float": lambda shade: encoded((shade / 128 - 1).astype(np.float32), "TIFF"),
    "narrow band": lambda shade: encoded((shade + 29_000).astype(np.uint16), "TIFF"),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_pixels_survive_on_one_scale_that_a_loose_file_can_share(kind):
    paths, expected = written(DEEP[kind])
    dataset = load("photos")
    pixels = dataset.read(np.arange(6))
    assert np.abs(pixels - expected).max() <= 1
    assert np.array_equal(decode(paths[0], 8, True, dataset.ranges).pixels, pixels[0])


@given(st.lists(st.floats(-60_000, 60_000, width=16), min_size=2, unique=True))
def test_any_values_keep_their_order_and_an_eighth_of_the_shades(values):
    values = np.sort(np.array(values, np.float32))
    shades = to_bytes(values, range_around([(float(values[0]), float(values[-1]))])).astype(int)
    assert (np.diff(shades) >= 0).all() and shades[-1] - shades[0] >= 31


def test_values_that_are_not_finite_do_not_set_the_range():
    values = np.full((8, 8), 0.5, np.float32)
    values[0, :3] = np.nan, np.inf, 0
    assert decode(encoded(values, "TIFF"), 8, True).pixels[0, :4, 0].tolist() == [0, 255, 0, 128]


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("channels", [1, 3])
def test_ink_on_a_transparent_ground_is_drawn_on_grey(ink, channels):
    _, alpha = written(lambda shade: encoded(np.dstack([0 * shade + ink] * channels + [shade]).astype("u1"), "PNG"))
    assert np.abs(load("photos").read(np.arange(6)) - (128 + (ink - 128) * alpha / 255)).max() <= 1


def test_only_an_image_that_a_plain_conversion_would_spoil_gets_another_identity():
    def is_plain(source):
        return decode(source, 8, True).identity == hashlib.sha256(source).digest()

    shade = SHADES[1, 0]
    assert all(is_plain(DEEP[kind](shade)) for kind in ("16-bit PNG", "16-bit colour", "float to 255"))
    assert not any(is_plain(DEEP[kind](shade)) for kind in ("12-bit PNG", "16-bit PGM", "float to 1"))
    assert is_plain(encoded(np.dstack([shade, 0 * shade + 255]).astype("u1"), "PNG"))
    assert not is_plain(encoded(np.dstack([0 * shade, shade]).astype("u1"), "PNG"))


def test_blank_images_are_pointed_out_and_a_class_of_them_is_refused():
    images.split_folders(Path("photos"), ["a", "b"])
    wide = np.zeros((8, 40, 3), np.uint8)
    wide[:, :4] = 255  # lost with the ends of the long side
    for path in sorted(Path("photos").glob("*/b/*")):
        images.save(path, wide)
        if path.name == "0003.png":
            assert "2 images are blank" in load("photos").notes[0]
    with pytest.raises(InputError, match="only blank images: b"):
        load("photos")


def test_odd_images_load_as_rgb_and_clutter_is_passed_over(tmp_path):
    root = images.split_folders(tmp_path / "photos", ["a", "b"], 1, 1)
    folder, grey = root / "train" / "a", Image.new("RGB", (20, 13), (100, 100, 100))
    for mode, suffix in (("L", "png"), ("CMYK", "jpg"), ("RGBA", "png"), ("P", "gif")):
        grey.convert(mode).save(folder / f"{mode}.{suffix}")
    Image.fromarray(np.full((9, 9), 100 * 257, np.uint16)).save(folder / "deep.png")
    grey.save(folder / "really-png.JPEG", format="PNG")
    grey.save(folder / "bad-exif.jpg", exif=b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01\x12")
    for clutter in ("notes.txt", "Thumbs.db", "._a.png", ".DS_Store"):
        (folder / clutter).write_text("not an image")
    images.save(root / "train" / ".ipynb_checkpoints" / "a.png", images.picture(0, 0))
    dataset = load(root)
    assert (dataset.classes, dataset.train_count) == (["a", "b"], 9)
    assert np.abs(dataset.read(np.arange(1, 8)).mean((1, 2)) - 100).max() < 5


def test_every_unreadable_image_is_named_before_training(tmp_path):
    paths = images.class_folders(tmp_path / "photos", list("abc"), side=64)
    paths[3].write_bytes(paths[3].read_bytes()[:500])
    paths[11].write_bytes(b"")
    with pytest.raises(InputError, match="2 of 18 images") as refusal:
        tal_study.train(TINY_IMAGES | {"data.root": "photos"}, "out")
    assert str(paths[3]) in str(refusal.value) and str(paths[11]) in str(refusal.value)
    assert not Path("out").exists()
