"""Configured keywords, names and paths match in every ordinary spelling and encoding."""

import base64
import html
import json
import quopri
import random
import unicodedata
from email.header import Header
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.privacy.detectors.configured_names import ConfiguredNames
from ivy_router.privacy.detectors.decoding import decode_variants
from ivy_router.privacy.detectors.markers import MarkerDetector
from ivy_router.privacy.detectors.paths import PathDetector
from ivy_router.privacy.fingerprints import Hasher
from ivy_router.privacy.masking import Masker


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


ENCODERS = {
    "plain": str,
    "nfd": lambda text: unicodedata.normalize("NFD", text),
    "percent": quote,
    "form": quote_plus,
    "double_percent": lambda text: quote(quote(text)),
    "every_byte_percent": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "decimal_entities": lambda text: "".join(f"&#{ord(character)};" for character in text),
    "escaped_entities": lambda text: html.escape(text.encode("ascii", "xmlcharrefreplace").decode()),
    "quoted_printable": lambda text: quopri.encodestring(text.encode(), quotetabs=True).decode(),
    "mime_word": lambda text: Header(text, "utf-8", maxlinelen=30).encode(),
    "json": json.dumps,
    "nested_json": lambda text: json.dumps(json.dumps(text)),
    "bytes_literal": lambda text: repr(text.encode()),
    "base64": encode_base64,
    "url_safe_base64": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "wrapped_base64": lambda text: base64.encodebytes(f"{'-' * 45} {text}".encode()).decode(),
}
PHRASE_SPELLINGS = [
    *("Project_Heron_budget.xlsx", "/srv/project-heron/", "project.heron", "project/heron", "PROJECT+HERON"),
    *("projectheron", "#ProjectHeron", "#projectheronlaunch", "getProjectHeronId", "2027ProjectHeron3"),
    *("Project **Heron**", "_Project_ `Heron`", "Pro**ject** Her~~on~~", "[Project](https://a.example/b) Heron"),
    *("<b>Project</b>&nbsp;<i class='x'>Heron</i>", "Pro<wbr>ject He<!-- x -->ron", "<a title='Project Heron'>"),
    *("<td>a</td><td>project</td><td>heron</td>", "Project\\_Heron", "&lt;b&gt;Project&lt;/b&gt; Heron"),
    *("> Project\r\n> > Heron", "# Project\n    # Heron", "// Project\n// Heron", "REM Project\nREM Heron"),
    *("Pro-\nject Her-\n> on", "  12\tProject\n  13\tHeron", "Project He\nron", "Pro\xadject\u200bHeron"),
    *("Project Herons", "Project Heron's", "projects Heron", "Prójéct Héron", "Project Heron™", "Project: Heron"),
    *("Project=20He=\r\nron", "=?iso-8859-1?Q?Project_H=E9?=\n =?utf-8?B?cm9u?=", "Project%20H%E9ron"),
    *("Project\\u0020Heron", "a\\nProject\\nHeron", "Project H\\303\\251ron", "Project HÃ©ron"),
    *("\x1b[1;31mProject\x1b[0m\x1b[K Heron", "\\u001b[1mProject\\u001b[0m Heron"),
    *(encode_base64(f"{'x' * length}project heron") for length in range(3)),
    *(f"{'Q' * length}{encode_base64('See Project Heron')}" for length in range(4)),
    encode_base64(encode_base64("Project%20Heron")),
]


def is_match(keyword, text):
    return not MarkerDetector(PrivacyConfig(keywords=[keyword])).label_keywords(text).public


def mask_names(names, text):
    masker = Masker(ConfiguredNames(names).find(text), Hasher("key"))
    return masker.mask(text), masker.table


@pytest.mark.parametrize("keyword", ["Project Heron", "ProjectHeron", "project-heron", "#ProjectHeron"])
def test_phrase_matches_every_spelling(keyword):
    assert [text for text in PHRASE_SPELLINGS if not is_match(keyword, f"See {text} first")] == []


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        *[("projectheron", "Project Heron"), ("Blue Herons", "a blue heron"), ("Heron's Nest", "heron_nest")],
        *[("Lark", "myLark2"), ("Lark", "LARKS"), ("Lark", "**L**ark"), ("Lark", "TGFyaw=="), ("Ann", "QW5u")],
        *[("Lark*", "Larkspur"), ("*lark", "skylark"), ("ACME", "A.C.M.E."), ("Dr Okafor", "Dr. Okafor")],
        *[("c++", "C%2B%2B20"), (".net", "ASP.NET"), ("R&D", "R&amp;D"), ("Lee & Sons", "Lee and Sons")],
        *[("Müller", "mueller.pdf"), ("Straße", "STRASSE"), ("秘密", "これは秘密です"), ("🦆", "\\ud83e\\udd86")],
        *[("+33612345678", "+33 6 12 34 56 78"), ("ACME Dental", "?q=ACME%20Dental"), ("Nadia", "C:\\nadia")],
    ],
)
def test_keyword_matches_equivalent_text(keyword, text):
    assert is_match(keyword, text)


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        *[("Project Heron", text) for text in ("a heron", "the project. Heron chicks", "project heronry")],
        *[("Ann", text) for text in ("planning", "PLANNING", "Annual", "an n-gram", "x9Qz3Ann7Kp2Lm8Rt4Vb6Yc1")],
        *[("Lark", text) for text in ("Clarke", "Larkspur", encode_base64("Mr Clarke is planning"))],
        *[("c++", "plan c"), ("c#", "c is"), (".net", "a net gain"), (".net", "Done. Net gain"), ("R&D", "3rd")],
        *[("Doe", "does"), ("Tim", "times"), ("2024", "20.24"), ("123456", "91234567"), ("X-1", "x = 1")],
    ],
)
def test_keyword_does_not_match_other_words(keyword, text):
    assert not is_match(keyword, text)


def test_short_keywords_do_not_match_binary_base64():
    blob = base64.encodebytes(random.Random(1).randbytes(150_000)).decode()
    assert MarkerDetector(PrivacyConfig(keywords=["Ann", "Lark", "Zoë"])).label_keywords(blob).public


@pytest.mark.parametrize("encoder", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize("directory", ["Café Deals", "cafe_deals", "CafeDeals", "**café-deals**"])
def test_configured_path_matches_in_any_encoding(encoder, directory):
    config = PrivacyConfig(paths=["~/Work/Café Deals"])
    text = encoder(f"/home/me/Work/{directory}/a.txt")
    assert not MarkerDetector(config).label_text(text).public
    assert not PathDetector(config).label_text(text).public


@pytest.mark.parametrize("text", ["print(client.files)", "the client files are ready", "a/client-files-api/b.txt"])
def test_configured_directory_name_does_not_match_prose_or_code(text):
    assert MarkerDetector(PrivacyConfig(paths=["Client Files"])).label_text(text).public


@pytest.mark.parametrize("text", ["a rose, two roses", "nextPage, Pages, page", "Annual planning", "he does"])
def test_common_words_are_not_masked_as_names(text):
    assert ConfiguredNames(["Rose", "Tom Page", "Ann", "Jo Doe"]).find(text) == []


@pytest.mark.parametrize(
    ("name", "text", "secret"),
    [
        ("王小明", "请告诉王小明明天来", "王小明"),
        ("Smith, John", "johnsmith@", "smith"),
        ("Al Wu, Bo Li", "ask Bo_Li", "Bo"),
        ("Zoé Marchal", f"{'a' * 100}Marchal{'B' * 100}", "Marchal"),
    ],
)
def test_name_is_masked_and_restored(name, text, secret):
    masked, table = mask_names([name], text)
    assert secret not in masked
    assert table.restore(masked) == text


@settings(max_examples=150)
@given(
    phrase=st.lists(st.text("bdgkmzéö", min_size=4, max_size=8).map(str.capitalize), min_size=2, max_size=3),
    separator=st.sampled_from([" ", "", "_", "-", ".", "/", "+", "\n> ", "** **", "</b> <b>", "\x1b[0m "]),
    prefix=st.text("xyé ,\n", max_size=20),
    encoder_name=st.sampled_from(sorted(ENCODERS)),
    outer_encoder_name=st.sampled_from(["plain", "percent", "base64"]),
)
def test_random_phrase_is_found_masked_and_restored(phrase, separator, prefix, encoder_name, outer_encoder_name):
    keyword = " ".join(phrase)
    encoded = ENCODERS[encoder_name](f"See {prefix}: {separator.join(phrase)} is next")
    text = f"Text: {ENCODERS[outer_encoder_name](encoded)}"
    masked, table = mask_names([keyword], text)
    assert is_match(keyword, text)
    assert not is_match(keyword, masked)
    assert table.restore(masked) == text


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*"%=&#;\\ux{}<>?\n 05dD8Zé", "=?utf-7?Q?+2AA-?=", "=?x?b?Q?=", "\\ud800", "QW5u", "&#0;"])
    ).map("".join)
)
def test_malformed_encodings_map_to_spans_inside_the_source(text):
    for variant in decode_variants(text):
        assert variant.text.encode().decode() == variant.text
        for index in range(len(variant.text)):
            start, end = variant.get_source_span(index, index + 1)
            assert 0 <= start < end <= len(text)
