"""Test data for the detectors. In an annotated text, each value that must be masked is written «like this»."""

import random
import re
import string

ALPHANUMERIC = string.ascii_letters + string.digits
HEX_DIGITS = "0123456789abcdef"


def make_token(length, alphabet=ALPHANUMERIC, seed=0):
    """Return a random string that is the same for the same arguments."""
    return "".join(random.Random(f"{seed}/{length}").choices(alphabet, k=length))


def strip_annotations(annotated_text):
    return re.sub("[«»]", "", annotated_text)


def extract_annotated_values(annotated_text):
    return re.findall("«(.*?)»", annotated_text, re.DOTALL)


def find_values(scanner, text):
    return [finding.value for finding in scanner.find(text)]


def find_unmasked_values(scanner, annotated_text):
    """Return the annotated values that no finding of `scanner` covers."""
    text = strip_annotations(annotated_text)
    expected_values = extract_annotated_values(annotated_text)
    detected_values = find_values(scanner, text)
    assert expected_values
    assert all(value in text for value in detected_values)
    return [expected for expected in expected_values if not any(expected in value for value in detected_values)]
