"""Locate an image in an allowed directory, label its file name, and re-encode it without metadata."""

import io
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from PIL import Image, ImageOps

from ivy_router.config.schema import Config
from ivy_router.config.tools import ImageConfig
from ivy_router.hosts.tool_conventions import get_host_media_directories
from ivy_router.privacy.detectors.phrases import PhraseMatcher
from ivy_router.state.codes import ErrorCode, LabelRule
from ivy_router.state.labels import PUBLIC, Label, Level
from ivy_router.state.tool_calls import ToolError

_MAX_SIZE_PIXELS = (1568, 1568)
_JPEG_QUALITY = 90
_SCALE_16_TO_8_BITS = 257
_BYTES_PER_MEGABYTE = 2**20
_PIXELS_PER_MEGAPIXEL = 10**6
_SUPPORTED_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "TIFF")
_WORD_BOUNDARY_PATTERN = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])")
_HEX_ID_PATTERN = re.compile(r"[0-9a-f-]{16,}", re.IGNORECASE)
_FILE_NAME_STOP_WORDS = frozenset(
    """jpg jpeg png gif webp avif bmp tif tiff img dsc pxl image images picture pictures photo photos file media inbound
    download downloads unknown untitled screenshot screen shot capture écran at am pm copy whatsapp
    vlcsnap mpv""".split()
)
# A file name is too short for the topic classifier alone, so common names of personal images are listed too.
_PERSONAL_IMAGE_PHRASES = PhraseMatcher(
    dict.fromkeys(
        """passport, id card, identity card, national id, driving licence, driver license, drivers license,
        driver s license, visa, residence permit, birth certificate, social security, ssn, payslip, pay slip, paystub,
        pay stub, salary, tax, taxes, bank, iban, credit card, invoice, receipt, insurance, lease, contract, mortgage,
        loan, prescription, medical, diagnosis, x ray, xray, mri, ct scan, ultrasound, biopsy, blood test, bloodwork,
        lab results, test result, test results, rash, mole, wound, therapy, hiv, pregnancy, divorce, custody, selfie,
        my kid, my kids, my son, my daughter, my wife, my husband, family, diary, private, personal, confidential,
        password, passwords, recovery codes, seed phrase, boarding pass, passeport, carte identite, carte d identite,
        cni, permis, titre de sejour, carte vitale, fiche de paie, bulletin de paie, salaire, impot, impots, banque,
        bancaire, releve, rib, facture, assurance, bail, contrat, ordonnance, irm, echographie, prise de sang,
        grossesse, famille, prive, perso, confidentiel, mot de passe""".split(","),
        True,
    )
)


class ImageLocation(NamedTuple):
    """The resolved path of an image, and that path relative to the allowed directory that contains it."""

    path: Path
    relative_path: Path


def get_allowed_directories(config: Config, settings: ImageConfig) -> list[Path]:
    """Return `settings.folders`, or by default the workspace and the hosts' media directories."""
    if settings.folders is not None:
        return [Path(directory) for directory in settings.folders]
    media_directories = get_host_media_directories()
    return [Path(config.workspace), *media_directories] if config.workspace else media_directories


def locate_image(requested_path: str, allowed_directories: list[Path]) -> ImageLocation:
    """Resolve `requested_path`, which may be a URL, or relative to any of `allowed_directories`.

    Raises `ToolError` unless it resolves to a regular file inside one of them.
    """
    if requested_path.startswith("file://"):
        file_path = unquote(requested_path.removeprefix("file://"))
    else:
        file_path = requested_path.removeprefix("media://")
    try:
        roots = [directory.resolve() for directory in allowed_directories]
        candidate_paths = [(root / Path(file_path).expanduser()).resolve() for root in roots]
        locations = [
            ImageLocation(path, path.relative_to(root))
            for path in candidate_paths
            for root in roots
            if path.is_relative_to(root)
        ]
        for location in locations:
            if location.path.is_file():
                return location
    except OSError, ValueError, RuntimeError:
        raise ToolError(ErrorCode.UNREADABLE_FILE) from None
    raise ToolError(ErrorCode.UNREADABLE_FILE if locations else ErrorCode.OUTSIDE_FOLDERS)


def split_file_name(file_name: str) -> str:
    """Return `file_name` as space-separated words, split at punctuation, case changes and digits."""
    return " ".join(_WORD_BOUNDARY_PATTERN.sub(" ", file_name).split())


def convert_name_to_sentence(file_name: str) -> str:
    """Return a sentence with the distinctive words of `file_name`, or an empty string if it has none.

    The topic classifier expects sentences, and would classify a run of numbers as a personal record.
    """
    words = split_file_name(_HEX_ID_PATTERN.sub(" ", file_name)).split()
    distinctive_words = [
        word for word in words if word.isalpha() and len(word) > 1 and word.lower() not in _FILE_NAME_STOP_WORDS
    ]
    return f"This is my picture: {' '.join(distinctive_words)}." if distinctive_words else ""


def label_file_name(split_name: str) -> Label:
    """Return a private label if `split_name`, a result of `split_file_name`, describes a personal image."""
    return Label(Level.PRIVATE, LabelRule.IMAGE_NAME) if _PERSONAL_IMAGE_PHRASES.find_tags(split_name) else PUBLIC


def encode_without_metadata(path: Path, settings: ImageConfig) -> bytes:
    """Return the first frame of the image at `path` as an upright, downscaled JPEG with no metadata.

    Raises `ToolError` if the file is unreadable, is not an image, or exceeds a limit in `settings`.
    """
    max_size_bytes = settings.max_megabytes * _BYTES_PER_MEGABYTE
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            file_bytes = file.read(max_size_bytes + 1)
    except OSError:
        raise ToolError(ErrorCode.UNREADABLE_FILE) from None
    if len(file_bytes) > max_size_bytes:
        raise ToolError(ErrorCode.IMAGE_TOO_LARGE, limit=f"{settings.max_megabytes} MB")
    try:
        return _convert_to_jpeg(file_bytes, settings.max_megapixels * _PIXELS_PER_MEGAPIXEL)
    except Image.DecompressionBombError:
        raise ToolError(ErrorCode.IMAGE_TOO_LARGE, limit=f"{settings.max_megapixels} megapixels") from None
    except Exception:  # Each decoder raises its own exception types.
        raise ToolError(ErrorCode.NOT_AN_IMAGE) from None


def _convert_to_jpeg(file_bytes: bytes, max_pixel_count: int) -> bytes:
    with Image.open(io.BytesIO(file_bytes), formats=_SUPPORTED_FORMATS) as image:
        if image.width * image.height > max_pixel_count:
            raise Image.DecompressionBombError
        if image.mode == "RGB":  # Downscale during decoding, if the format supports it.
            image.thumbnail(_MAX_SIZE_PIXELS)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # A direct conversion would clip 16-bit samples to white.
            rgba_image = image.convert("I").point(lambda sample: sample / _SCALE_16_TO_8_BITS).convert("RGBA")
        else:
            rgba_image = image.convert("RGBA")
    rgba_image.thumbnail(_MAX_SIZE_PIXELS)

    # Pillow would copy the comment and the colour profile of the decoded image, so paste into a new one.
    canvas = Image.new("RGB", rgba_image.size, "white")
    canvas.paste(rgba_image, mask=rgba_image)
    buffer = io.BytesIO()
    canvas.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()
