import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stdnum import luhn

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.privacy.detectors.identifiers import IdentifierScanner
from ivy_router.privacy.detectors.spellings import find_known_names
from tests.privacy.detectors.support import (
    find_unmasked_values,
    find_values,
)

ANNOTATED_TEXTS = [
    "write to «zoé.o'neil+tag@exemple.fr».",
    "it is «kim [at] example [dot] org»",
    "«+33 6 12 34 56 78» or «+44 20 7946 0958» or «+905321234567»",
    "«06.12.34.56.78», «0612345678», «(415) 555-0132», «415-555-0132», «07700 900123»",
    "mon numéro : «06\u00a012\u00a034\u00a056\u00a078»",
    "she is on «61 234 567» today, or «091 23 45 678»",
    "call me on «555 0132»",
    "name,phone\nx,«415-555-0132»,12",
    "IBAN «FR76 3000 6000 0112 3456 7890 189» pour demain",
    "«de89370400440532013000» then",
    "«4111 1111 1111 1111» 12/29 and «3782-822463-10005»",
    "my card is «4123456789012345»",
    "«219-09-9999», «2 55 08 14 168 025 38», «10000000146», «12345678Z», «X1234567L», «AB 12 34 56 C»",
    "My passport number is «19AB12345», SSN «219 09 9999»",
    "account number: «00123456», numéro fiscal «12 34 567 890 123»",
    "I live at «42 Maple Grove Drive, Apt 3B, Springfield, IL 62704».",
    "«Flat 2, 17 Harcourt Road\nLeeds\nLS6 2AB»\nThanks",
    "ship it to «12 elm street» please",
    "J'habite au «14 bis rue des Lilas, 69003 Lyon» depuis mai",
    "«8 avenue du Général Leclerc\r\n75014 Paris»",
    "jhabite «3 rue victor hugo 44000 nantes»",
    "«Lindenstraße 12, 10969 Berlin»",
    "«Calle de Alcalá 45, 28014 Madrid»",
    "«Bağdat Caddesi No: 12»",
    "«PO Box 1234, Austin, TX 78701»",
    "My name is «Thandiwe Mokoena» and I need a letter",
    "my name is «oyelaran»",
    "Je m'appelle «Maëlle Le Goff».",
    "Hi «Priya»,\n\nThe report is late.\n\nBest regards,\n«Tobias Wrenfield»",
    "Dear Mr. «Okonkwo»,",
    "Bonjour Madame «Lefèvre»,\nCordialement,\n«Jean-Marc DUBOIS»",
    "my colleague «Will» is away, and my sister «Grace» too",
    "ma voisine «Odile» est partie",
    "tell «sarah» that I am late",
    "got a note from «sarah connolly» today",
    "From: «Ngozi Adeyemi» <n@example.org>\nTo: «Wu Zhiming» <w@example.org>",
    '{"sender": {"name": "«Ilka Brandvold»", "id": 4}}',
    "- **Name:** «Ysolde»\n",
    "«Hannah Whitlock» will chair the review on Monday.",
    "«HANNAH WHITLOCK»\nData analyst, «Norvale Logistics» (2019-2022)",
    "Explain to «Hannah Whitlock» why my invoice is late",
    "I work at «Norvale Logistics» as a planner.",
    "I'm a senior nurse at «Brackenfield Hospital».",
    "Je travaille chez «Sodexim» depuis 2019",
    "My daughter goes to «Oakridge Primary School».",
    "My colleague «Victor Hugo» is late",
]
BENIGN_TEXTS = [
    "Who was Victor Hugo? Compare him with Alan Turing.",
    "Tell me about Henrietta Leavitt and her work.",
    "Qui était Olympe de Gouges ?",
    "Why does Jenkins fail on my Django project with Adam and Julia?",
    "Janet has 3 apples.",
    "Mr. Harris buys 12 pens and gives Tina 4. How many are left?",
    "Write a story about a girl called Matilda.",
    "Alice sends Bob a message signed by John Doe",
    "class MartinFilter(BaseModel): x = Martin.run(); from Sarah import y",
    "Hello World! Hi there. Dear Hiring Manager, thanks Claude",
    "Use Monte Carlo Tree Search on my Raspberry Pi with Visual Studio Code",
    "Plan my trip to New York, San Francisco and Buenos Aires",
    "git@github.com:org/repo.git logo@2x.png lodash@4.17.21 @pytest.fixture",
    "2024-01-15 12:30:45, 192.168.100.200, 3.14159265358979, 1700000000, 1700000000000, 1 000 000 000",
    "550e8400-e29b-41d4-a716-446655440000 12345678-1234-5678-1234-567812345678 v10.4.1 ISBN 978-3-16-148410-0",
    "@@ -120,7 +1204567,9 @@ at 0x00007ffee3b4 -rw-r--r-- 1 root 4096",
    "It is a 3 hour drive on a 2 lane road. Python 3 is at Version 12.",
    "name: Build and Test\nname: Checkout\nfrom: Monday",
    "I work at home and I work for fun",
    "it sells at 12 500 000, on 2019-2024, rows 10 20 30 40",
    "The function is called 10000000 times",
    "I am Canadian and I'm Sorry. This is Kubernetes.",
]


@pytest.mark.parametrize("annotated_text", ANNOTATED_TEXTS)
def test_annotated_identifier_is_detected(identifier_scanner, annotated_text):
    assert not find_unmasked_values(identifier_scanner, annotated_text)


@pytest.mark.parametrize("text", BENIGN_TEXTS)
def test_benign_text_has_no_findings(identifier_scanner, text):
    assert find_values(identifier_scanner, text) == []


def test_name_parts_and_case_variants_are_detected(identifier_scanner):
    findings = identifier_scanner.find("My name is Rose Whitlock. WHITLOCK grows a rose; ask whitlock.")
    assert {finding.value for finding in findings} == {"Rose Whitlock", "Rose", "Whitlock", "WHITLOCK", "whitlock"}


@pytest.mark.parametrize(
    "spelling", ["ZOE MARCHAL", "zoé", "Marchal", unicodedata.normalize("NFD", "Zoé"), "ZoeMarchal"]
)
def test_configured_names_match_in_any_spelling(spelling):
    scanner = IdentifierScanner(PrivacyConfig(names=["Zoé Marchal"]))
    assert spelling in find_values(scanner, f"ß ﬁ {spelling}, yes")


def test_known_names_do_not_match_common_or_longer_words():
    assert find_known_names("the university of life, marchals", ["University of Leeds", "Zoé Marchal", " "]) == []


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("0123456789", min_size=14, max_size=14), st.sampled_from(["", " ", "-"]))
def test_any_valid_card_is_found(identifier_scanner, body, separator):
    digits = f"4{body}" + luhn.calc_check_digit(f"4{body}")
    card = separator.join(digits[index : index + 4] for index in range(0, 16, 4))
    assert card in find_values(identifier_scanner, f"use {card} today")


TEXT_FRAGMENTS = [part for annotated_text in ANNOTATED_TEXTS for part in annotated_text.replace("»", "«").split("«")]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS) | st.text(max_size=6), max_size=6).map("".join))
def test_every_value_is_a_substring(identifier_scanner, secret_scanner, text):
    for finding in (
        identifier_scanner.find(text) + secret_scanner.find(text) + find_known_names(text, ["Maëlle Le Goff"])
    ):
        assert len(finding.value) > 1
        assert finding.value in text
