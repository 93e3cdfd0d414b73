"""One case of each format of secret and identifier, through the HTTP gateway. All the values are fictitious."""

import re

import pytest

from tests.privacy.detectors.support import (
    HEX_DIGITS,
    extract_annotated_values,
    find_unmasked_values,
    find_values,
    make_token,
    strip_annotations,
)

HEX_KEY = make_token(32, HEX_DIGITS)
ANNOTATED_TEXTS_BY_KIND = {
    "a quoted properties file": ["> jwt.secret=«mySuperSecret»"],
    "a number on a line of its own": [
        "Best regards\n«0490 75 40 81»",
        "Acme Tiles\nLeeds 90210\n«699 956 915»\nOpen daily",
        "Here it is\n«4111 1111 1111 1111»",
        "Here it is\n«GB82 WEST 1234 5698 7654 32»",
        "Here it is\n«536-22-1847»",
    ],
    "phone numbers with a cue": [
        "I keep getting calls from «699 956 915»",
        "Add «78 651 450» to my contacts",
        "Can you send the code to «32 54 67 18»?",
        "Please use «5186400854» from now on",
    ],
    "unnamed keys": [
        f"the call fails with «zq_{make_token(8)}_{make_token(24)}»",
        f"«fc-{HEX_KEY}» returns 402",
        f"VAULT_UNSEAL=«{make_token(43)}=»",
        "Is «Dragonfly88!» any good?",
    ],
    "hexadecimal keys near a word": [
        f"Here is the key for the weather service «{HEX_KEY}»",
        f"«{make_token(40, HEX_DIGITS)}» is my api token",
        f"GH_PAT=«{make_token(36, HEX_DIGITS)}»",
    ],
    "config": [
        '<property name="connection.password">«mango77»</property>',
        "<key>Password</key>\n<string>«apricots»</string>",
        'variable "db_password" {\n  type = string\n  default = "«trombone»"\n}',
        "db.internal:5432:orders:app:«carrotcake»",
        '{"auth":"«Ym9iOmh1bnRlcjIyMg==»"}',
        "Server=db;Password=«purple otter{x»;Encrypt=True",
        "requirepass «foobared»",
        "jwt.secret=«mySuperSecret»",
        "storePassword=«glasshouse»",
        f"bob:«$apr1${make_token(8)}${make_token(22)}»",
    ],
    "tables and manifests": [
        "| host | user | password |\n|---|---|---|\n| nas | kim | «lantern» |",
        "site,username,password,note\r\nshop,kim,«fern gully»,\r\n",
        "kind: Secret\nstringData:\n  admin: «pumpkin»",
        "data:\n  dsn: «c3VwZXJzZWNyZXQ5OQ==»\nkind: Secret",
    ],
    "commands": [
        "zip -P «flamingo» a.zip a.txt",
        "sometool -u kim -p «mongoose» run",
        'ConvertTo-SecureString "«winter lingers»" -AsPlainText',
        "net user kim «autumnal» /add",
        "sqlplus scott/«lioness»@orcl",
        "curl --user 'kim:«several walnuts»' https://example.org",
    ],
    "code": [
        'DriverManager.getConnection(url, "root", "«hazelnut»");',
        "process.env.JWT_SECRET || '«keyboardcat»'",
        'source.setPassword("«hikaris»");',
        '#define WIFI_PASS "«esphome»"',
        'char password[] = "«cstrings»";',
    ],
    "sentences": [
        "You can get in with the password «marigold».",
        'I use "«cold pizza rocks»" as the passphrase',
        "Password for the guest network\n«CoffeeTime22»",
        "The PDF opens with «Harbor2291».",
        "identifiant jdupont, mot de passe «citrouille»",
        "Use password «teakettle» to open the file",
        "My credentials are jdoe / «flowerpot»",
        "Modem şifresi «papatya»",
        "uso «gatonegro» como contraseña",
        "Das Kennwort war «blaue Stunde»",
    ],
    "numbers": [
        "Please send the code to «467 3395»",
        "«8 (912) 345-67-89»",
        "charge «501800000009» please",
        "«4929 1234 5678 9012»",
        "PESEL «44051401359»",
    ],
    "names": [
        "«Keoni Kahale» left a scarf in the hall.",
        "Who approved this? «Dušan Salopek».",
        "«Zorvath» said the build is green",
        "Players: «Tartaglia», «Vrexa» and «Anna Berg»",
        "[10:32] «Quillon»: running late",
    ],
    "employers and schools": [
        "BSc Physics, «University of Tromsø»",
        "After five years at «Ostrander & Webb», what next?",
    ],
    "addresses": ["«Hlavní 25»\n602 00 Brno", "«Rua das Flores, 120»", "Is «Skolstigen 6» far?", "«7 Rose Cottages»"],
}
BENIGN_TEXTS = [
    "ii  base-passwd  3.6.1  amd64\nii  binutils  2.40  amd64\n",
    f"{make_token(64, HEX_DIGITS)}  bin/apt-key\n{make_token(64, HEX_DIGITS)}  bin/apt-mark",
    "Why is /root/build-2024/out.log empty, and /tmp/pytest-of-root/pytest-46/a too?",
    f"The key commit is {make_token(40, HEX_DIGITS)}, the cache key is {HEX_KEY}, trace_id={HEX_KEY}",
    f"call_{make_token(24)} loaded Meta-Llama-3.1-70B-Instruct-Q4_K_M.gguf",
    "| field | type |\n|---|---|\n| password | string |\n| token | varchar(64) |",
    "kind: ConfigMap\ndata:\n  colour: crimson",
    "docker run -u 1000 -p 8080:80 app; psql -U postgres -p 5433; unzip -p a.zip b.txt",
    "The default password is printed on the router. The password field is cleared on submit.",
    "Wendy is twice as old as her brother Sam. If Sam is 7, how old is Wendy?",
    "I switched from Ableton Live to Bitwig Studio, and Jenkins still fails.",
    "The count of bricks was 12 450 300, see pages 1123-1145",
]


def list_fragments(value):
    return {value, *re.findall(r"\w{5,}", value), *(value[index : index + 10] for index in range(len(value) - 9))}


@pytest.mark.parametrize("kind", ANNOTATED_TEXTS_BY_KIND)
def test_no_fragment_of_value_reaches_cloud(router, cloud, kind):
    for index, annotated_text in enumerate(ANNOTATED_TEXTS_BY_KIND[kind]):
        cloud.reset()
        router.send_chat(strip_annotations(annotated_text), model="cloud", session=str(index))
        values = extract_annotated_values(annotated_text)
        assert [
            fragment for value in values for fragment in list_fragments(value) if cloud.has_received(fragment)
        ] == []


@pytest.mark.parametrize(
    "annotated_text", [annotated_text for cases in ANNOTATED_TEXTS_BY_KIND.values() for annotated_text in cases]
)
def test_rules_detect_value_without_topic_detector(secret_scanner, identifier_scanner, annotated_text):
    assert not set(find_unmasked_values(secret_scanner, annotated_text)) & set(
        find_unmasked_values(identifier_scanner, annotated_text)
    )


def test_benign_text_reaches_cloud_unchanged(router, cloud):
    for index, text in enumerate(BENIGN_TEXTS):
        router.send_chat(text, model="cloud", session=str(index))
    assert [request["messages"][-1]["content"] for request in cloud.chat_requests] == BENIGN_TEXTS


@pytest.mark.parametrize("line", ["see below", "Item 42", "https://example.org/"])
@pytest.mark.parametrize(
    "value", ["sk-" + make_token(32, HEX_DIGITS), "4111111111111111", "+44 20 7946 0958", "kim@example.org"]
)
def test_value_is_detected_after_any_preceding_line(secret_scanner, identifier_scanner, line, value):
    text = f"{line}\n{value}"
    assert value in find_values(secret_scanner, text) + find_values(identifier_scanner, text)
