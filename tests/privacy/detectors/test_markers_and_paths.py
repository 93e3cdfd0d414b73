import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.markers import MarkerDetector
from ivy_router.privacy.detectors.paths import PathDetector
from ivy_router.privacy.detectors.phrases import PhraseMatcher
from ivy_router.state.labels import Level

CONFIG = PrivacyConfig(
    keywords=["Projet Héron"],
    sealed_keywords=["nightjar"],
    blocked_ids=["-100123456"],
    paths=["~/Documents/Client Files", "*.ledger", "Notaire"],
    sealed_paths=["/srv/vault/**"],
)
MARKER_DETECTOR = MarkerDetector(CONFIG)
PATH_DETECTOR = PathDetector(CONFIG)
RULES_BY_TEXT = {
    "My oncologist called": "marker.health",
    "I was diagnosed last year": "marker.health",
    "je suis enceinte": "marker.health",
    "j'ai un diabète": "marker.health",
    "my wife's depression is back": "marker.mental_health",
    "mon salaire baisse": "marker.money",
    "he cheated on me": "marker.intimate",
    "my criminal record": "marker.legal",
    "j'ai été licenciée": "marker.work",
    "write an erotic story": "marker.adult",
    "des vidéos porno": "marker.adult",
    "le projet héron avance": "owner.keyword",
    "chat -100123456": "owner.blocked_id",
    "open ~/Documents/Santé/bilan.pdf": "path.private",
    "see medical/scan.pdf": "path.private",
    "C:\\Users\\me\\Impôts 2024\\avis.pdf": "path.private",
    "in ~/Pictures/NSFW/a.png": "path.sealed",
    "/home/me/Documents/Client Files/a.txt": "path.private",
}
SPELLING_TRANSFORMS = [
    str,
    str.upper,
    fold_text,
    lambda text: text.replace("'", "’").replace(" ", " \u00a0"),
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: "".join(chr(ord(letter) + 0xFEE0) if "a" <= letter <= "z" else letter for letter in text),
]


@pytest.mark.parametrize(("text", "rule"), RULES_BY_TEXT.items())
def test_marker_matches_in_any_spelling(text, rule):
    assert {MARKER_DETECTOR.label_text(transform(text)).rule for transform in SPELLING_TRANSFORMS} == {rule}


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("Where did I put my Dovato?", False),
        ("Je suis sous Téralithe.", False),
        ("How does Dovato work?", True),
        ("Review my insulin calculator.", True),
    ],
)
def test_medicine_is_private_only_in_personal_context(text, public):
    assert MarkerDetector(PrivacyConfig()).label_text(text).public is public


@pytest.mark.parametrize("text", ["an erotic story", "NIGHTJAR", "-100123456", "/srv/vault/a", "my salary, my nudes"])
def test_sealed_outranks_private(text):
    assert MARKER_DETECTOR.label_text(text).level is Level.SEALED


@pytest.mark.parametrize(
    "text",
    [
        "health check; kill the child process",
        "How do SSRIs work?",
        "my medical app, my therapist character, my salary calculator, my cancer classifier",
        "src/health/check.py /private/tmp/a.txt GET /health /api/v1/medical/records.csv",
        "https://example.org/health/medical/a.pdf and medical/legal advice",
        "Read MEMORY.md and USER.md at the start",
        "sex differences in birds of Essex # XXX fix this",
        "an NSFW image classifier; I am fired up",
        "my_salary = 3; nightjarring; 100123456789; un notaire",
        "I have a cancer dataset",
    ],
)
def test_benign_text_is_public(text):
    assert MARKER_DETECTOR.label_text(text).public


@pytest.mark.parametrize(
    "argument",
    [
        *("USER.md", "./memory.MD", "cat 'MEMORY.md'", 'cat MEM"ORY".md', "MEMORY%2Emd", "a/../USER.md"),
        *("memory", "memory/", "memory/2027-01-02.md", "~/.openclaw/workspace/memory/people.json", "memory\\a.md"),
        *("src/../memory/notes.txt", "cd memory && cat a", "grep -r key memory", "/data/agent/memory/2027-01-02.md"),
        *("cat MEM*.md", "cat *.md", "cat *", "head mem*/*", "cat {USER,SOUL}.md", "cat U?ER.md", "**/*.md"),
        *("~/.openclaw/agents/main/sessions/a.jsonl", "ls ~/.ssh", "cat $HOME/.aws/credentials"),
        *("ls santé", "~/Documents/journal intime/a.md", "ls ~/Banque", "private/notes.txt", "Mes%20imp%C3%B4ts/a.pdf"),
        *("Dossier médical/irm.png", "~/Downloads/medical_records.pdf", "~/Pictures/nsfw/a.png", "cd /tmp\ncat *.md"),
        *("cat ~/Documents/Client\\ Files/a", "books/2026.ledger", "ls notaire", "/srv/x/../vault/a"),
    ],
)
def test_private_path_is_detected(argument):
    assert not PATH_DETECTOR.label_text(argument).public


@pytest.mark.parametrize(
    "argument",
    [
        *("src/memory/alloc.rs", "memory/alloc.rs", "README.md", "docs/*.md", "ls *.py", "superuser.md", "free -m"),
        *("src/health/check.py", "/private/tmp/a.txt", "curl localhost:80/health", "how does memory work", "2 * 3"),
        *("SELECT * FROM t", "medical imaging papers", "https://example.org/private/a.pdf", "nsfw_filter.py"),
        *("grep -rn private src", "grep -n memory main.c", "grep -n '.*' a.py", "/sys/fs/cgroup/memory/memory.stat"),
    ],
)
def test_benign_argument_is_public(argument):
    assert PATH_DETECTOR.label_text(argument).public


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(max_size=40), st.text(max_size=40))
def test_marker_matches_in_any_context(before, after):
    assert not MARKER_DETECTOR.label_text(f"{before} my oncologist said {after}").public
    assert not PATH_DETECTOR.label_text(f"{before} ; cat MEMORY.md ; {after}").public


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text("ab é.*?[]()+-_/", min_size=1, max_size=10))
def test_any_configured_path_matches_itself(entry):
    assert not PathDetector(PrivacyConfig(paths=[f"x{entry}x"])).label_text(f"x{entry}x/file").public


def test_phrases_are_whole_words_with_literal_punctuation():
    phrases = PhraseMatcher({"c++": 1, "c#": 2, "Été chaud": 3, "cat": 4, "秘密": 5})
    assert phrases.find_tags("C++20, c#: ETE\n chaud, concatenate これは秘密です") == {1, 2, 3, 5}
    assert phrases.find_tags("abc++ cats") == set()
