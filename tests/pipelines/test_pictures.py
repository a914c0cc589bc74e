"""Pictures as people save and pass them, and damaged and enormous ones."""

import io
import random
import struct
import zlib

import numpy as np
import pypdfium2
import pytest
import torch
from PIL import Image, ImageOps, ImageSequence, TiffImagePlugin

from pipelines.stand_ins import LINES, MODELS, page_of, photo, photo_image
from support.suites import run_python
from torch_paddle_ops.pipelines.pictures import Reader

pytestmark = pytest.mark.host

RGB = photo(12, 20)
GREY = RGB[..., 0].copy()
ORIENTATION = 0x0112


def read(picture, **options):
    (page,) = Reader(**options).pages(picture)
    return page.load()


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def three_of(grey):
    return np.stack([grey] * 3, -1)


def test_each_way_to_pass_a_picture(tmp_path):
    path = tmp_path / "照片 1.png"
    Image.fromarray(RGB).save(path)
    just_written = io.BytesIO()
    Image.fromarray(RGB).save(just_written, "BMP")
    tensor = torch.tensor(RGB).permute(2, 0, 1)
    with open(path, "rb") as file, Image.open(path) as image:
        data = path.read_bytes()
        for picture in (path, str(path), data, bytearray(data), file, just_written, image, tensor):
            np.testing.assert_array_equal(read(picture), RGB)
    np.testing.assert_array_equal(read(tensor.contiguous()), RGB)
    np.testing.assert_array_equal(read(RGB[..., ::-1], color_order="bgr"), RGB)
    np.testing.assert_array_equal(read(np.asfortranarray(RGB), color_order="rgb"), RGB)
    for grey in (GREY, GREY[..., None], torch.tensor(GREY), torch.tensor(GREY)[None]):
        np.testing.assert_array_equal(read(grey), three_of(GREY))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(format, orientation):
    image, exif = Image.fromarray(RGB), Image.Exif()
    exif[ORIENTATION] = orientation
    as_stored = np.array(Image.open(io.BytesIO(encoded(image, format))))
    # Whether it is mirrored first, and the quarter turns anticlockwise that follow.
    mirrored, turns = [(0, 0), (1, 0), (0, 2), (1, 2), (1, 1), (0, 3), (1, 3), (0, 1)][
        orientation - 1
    ]
    expected = np.rot90(as_stored[:, ::-1] if mirrored else as_stored, turns)
    data = encoded(image, format, exif=exif)
    np.testing.assert_array_equal(read(data), expected)
    np.testing.assert_array_equal(read(Image.open(io.BytesIO(data))), expected)
    np.testing.assert_array_equal(
        read(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))), expected
    )


def test_rotated_photo_with_a_tag_of_the_wrong_type():
    tags = struct.pack("<HHHIIHHI4sI", 2, ORIENTATION, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
    data = encoded(Image.fromarray(RGB), "PNG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    np.testing.assert_array_equal(read(data), np.rot90(RGB, -1))


def test_transparency_lies_on_white():
    alpha = np.where(GREY > 120, 255, 0).astype(np.uint8)
    expected = np.where(alpha[..., None], RGB, 255)
    rgba = np.dstack([RGB, alpha])
    for picture in (encoded(Image.fromarray(rgba), "PNG"), torch.tensor(rgba).permute(2, 0, 1)):
        np.testing.assert_array_equal(read(picture), expected)
    np.testing.assert_array_equal(read(rgba[..., [2, 1, 0, 3]], color_order="bgr"), expected)
    assert read(Image.new("LA", (2, 2), (0, 128))).tolist() == [[[127] * 3] * 2] * 2
    for mode, format in [("P", "GIF"), ("P", "PNG"), ("L", "PNG"), ("I;16", "PNG")]:
        assert (read(encoded(Image.new(mode, (2, 2), 0), format, transparency=0)) == 255).all()


@pytest.mark.parametrize(
    ("mode", "format"), [("L", "PNG"), ("1", "TIFF"), ("P", "GIF"), ("CMYK", "TIFF")]
)
def test_other_modes(mode, format):
    image = Image.fromarray(RGB).convert(mode)
    np.testing.assert_array_equal(read(encoded(image, format)), np.array(image.convert("RGB")))


def test_cmyk_jpeg_is_not_inverted():
    image = Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK")
    assert np.abs(read(encoded(image, "JPEG")).astype(int) - (200, 40, 90)).max() <= 2


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bits(format):
    image = Image.fromarray(GREY.astype(np.uint16) * 257)
    np.testing.assert_array_equal(read(encoded(image, format)), three_of(GREY))


def test_previews_and_animations_are_no_pages(make):
    image, other = Image.fromarray(RGB), photo_image(6, 10)
    phone_photo = encoded(image, "MPO", save_all=True, append_images=[other])
    assert read(phone_photo).shape == RGB.shape
    with_preview = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(with_preview) as writer:
        for frame, subfile_type in ((image, 0), (other, 1)):
            frame.save(writer, "TIFF", tiffinfo={254: subfile_type})
            writer.newFrame()
    np.testing.assert_array_equal(read(with_preview), RGB)


@pytest.mark.parametrize("format", ["PDF", "TIFF"])
def test_documents(format, make_ocr, tmp_path):
    texts = [LINES[:2], [], LINES[2:5]]
    first, *others = (page_of(lines, size=(480, 240)) for lines in texts)
    path = tmp_path / "document"
    first.save(path, format, save_all=True, append_images=others, resolution=144)
    ocr = make_ocr()
    with open(path, "rb") as file:
        for pictures in (path, str(path), [path], [path.read_bytes()], file):
            pages = list(ocr.stream(pictures))
            assert [page.texts for page in pages] == texts
    assert [page.source.page for page in pages] == [1, 2, 3]
    assert np.abs(np.array(pages[2].draw()).astype(int) - np.array(others[1])).mean() < 20
    for call in (
        lambda: ocr(path),
        lambda: ocr([first, path]),
        lambda: ocr.detector.preprocess(path),
    ):
        with pytest.raises(ValueError, match="document: it is a document, so use stream"):
            call()


@pytest.mark.filterwarnings("ignore:::PIL")
def test_tiff_that_is_cut_short_gives_its_first_pages(make):
    data = encoded(photo_image(), "TIFF", save_all=True, append_images=[photo_image()] * 9)
    stream = make("classifier").stream(data[: len(data) * 3 // 4])
    assert [next(stream).source.page for _ in range(7)] == list(range(1, 8))
    with pytest.raises(ValueError, match="page 8: it is damaged"):
        next(stream)


def test_resolution_of_a_pdf(make):
    data = encoded(photo_image(30, 60), "PDF", resolution=72)
    segment = make("segmenter")
    assert next(segment.stream(data)).mask.shape == (60, 120)
    assert next(segment.stream(data, dpi=36)).draw().size == (30, 15)


def test_tiff_that_pillow_has_opened(make):
    others = [photo_image(9, 8), photo_image(7, 6)]
    image = Image.open(
        io.BytesIO(encoded(photo_image(5, 4), "TIFF", save_all=True, append_images=others))
    )
    segment = make("segmenter")
    assert [each.mask.shape for each in segment.stream(image)] == [(5, 4), (9, 8), (7, 6)]
    with pytest.raises(ValueError, match="use stream"):
        segment(image)
    assert image.tell() == 0
    with pytest.raises(ValueError, match=r"pass image.copy\(\)"):
        list(segment.stream(ImageSequence.Iterator(image)))


@pytest.mark.parametrize(
    ("picture", "error", "message"),
    [
        (RGB, ValueError, 'color_order="bgr"'),
        (RGB / 255, ValueError, "uint8.* float64"),
        (RGB.transpose(2, 0, 1), ValueError, "channels last"),
        (GREY[:0], ValueError, "no pixels"),
        (torch.tensor(RGB), ValueError, "channels first"),
        (torch.rand(3, 8, 8), ValueError, "uint8.*float32"),
        (torch.zeros(2, 3, 8, 8, dtype=torch.uint8), ValueError, "several as a list"),
        (Image.new("F", (4, 4)), ValueError, "which value is white"),
        (Image.new("RGB", (0, 4)), ValueError, "no pixels"),
        (b"", ValueError, "no picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", ValueError, "no picture"),
        (b"%PDF-1.4 and nothing else", ValueError, "PDF that is damaged"),
        ([GREY, b"junk"], ValueError, "the picture at index 1: "),
        ("missing.png", FileNotFoundError, "missing.png"),
        (MODELS, IsADirectoryError, "models"),
        (io.StringIO(), TypeError, '"rb"'),
        (None, TypeError, "but got NoneType"),
        (iter([GREY]), TypeError, "pass that to stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused(picture, error, message, make):
    with pytest.raises(error, match=message):
        make("classifier")(picture)


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "GIF", "WEBP", "BMP", "PDF"])
def test_damaged_files_are_named(format, make, tmp_path):
    image, classify, draw = photo_image(), make("classifier"), random.Random(0)
    pages = {"save_all": True, "append_images": [image]} if format in ("TIFF", "PDF") else {}
    data, path = encoded(image, format, **pages), tmp_path / "scan.bin"
    path.write_bytes(data[: len(data) // 3])
    with pytest.raises(ValueError, match=r"scan\.bin.*damaged"):
        list(classify.stream(path))
    for _ in range(60):
        changed = bytearray(data)
        for _ in range(draw.randint(1, 4)):
            changed[draw.randrange(min(len(data), draw.choice([40, 200, 10**6])))] = draw.randrange(
                256
            )
        path.write_bytes(changed)
        try:
            assert all(len(each.labels) == 3 for each in classify.stream(path))
        except ValueError as error:
            assert "scan.bin" in str(error)


def png_that_claims(width, height):
    data = encoded(Image.new("1", (8, 8)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


UNDER_A_CAP = """
import pathlib, resource, sys, torch_paddle_ops as ops
classify = ops.pipeline(sys.argv[1])
list(classify.stream(sys.argv[2]))
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (400 << 20),) * 2)
for path in sys.argv[3:]:
    try:
        list(classify.stream(path))
    except ValueError as error:
        print(error)
"""


def test_enormous_pictures_are_refused_under_a_cap_on_memory(tmp_path):
    poster = pypdfium2.PdfDocument.new()
    poster.new_page(14_000, 14_000)
    poster.save(tmp_path / "poster.pdf")
    photo_image().save(tmp_path / "fine.png")
    (tmp_path / "large.png").write_bytes(png_that_claims(9_000, 9_000))
    (tmp_path / "bomb.png").write_bytes(png_that_claims(10**6, 10**6))
    Image.new("L", (1, 400_000)).save(tmp_path / "thin.png")
    with open(tmp_path / "video.png", "wb") as file:
        file.truncate(2 << 30)
    names = ["poster.pdf", "large.png", "bomb.png", "thin.png", "video.png"]
    arguments = [MODELS / "classifier", "fine.png", *names]
    lines = run_python("-c", UNDER_A_CAP, *arguments, cwd=tmp_path).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["poster.pdf, page 1", *names[1:]]
    assert ["limit" in line for line in lines] == [True, True, True, True, False]
