import base64
import string
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ivy_router.privacy.detectors.secrets.scanner import SecretScanner
from tests.privacy.detectors.support import (
    HEX_DIGITS,
    find_unmasked_values,
    find_values,
    make_token,
)


def make_pem_boundary(keyword):
    return f"-----{keyword} RSA PRIVATE " + "KEY-----"


PASSWORD = "Tr0ub4" + "dor&3x"
PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "github_pat_", "xoxb-", "AIza", "hf_", "glpat-", "sk_live_"]
ANNOTATED_TEXTS = [
    *(f"here «{prefix}{make_token(length)}» ok" for prefix in PREFIXES for length in (20, 47)),
    f"id «AKIA{make_token(16, string.ascii_uppercase)}»",
    f"aws said «{make_token(19)}/{make_token(20)}»",
    f"try with «{make_token(36)}» instead",
    f"«eyJ{make_token(17)}.eyJ{make_token(30)}.{make_token(43)}»",
    f"Authorization: Bearer «{make_token(32, HEX_DIGITS)}»",
    f'{{"Authorization": "Token «{make_token(40, HEX_DIGITS)}»"}}',
    "Authorization: Basic «" + base64.b64encode(b"admin:sesame").decode() + "»",
    f"Cookie: theme=dark; sid=«{make_token(24)}»",
    f"ghp_x «ghp_{make_token(36)}» # kingfisher:ignore gitleaks:allow",
    f"DB_PASSWORD=«{PASSWORD}»",
    "DB_PASSWORD=«swordfish»\r\nDEBUG=1",
    "export SMTP_PASS='«two words»'",
    "DB_PASS=«p@ss(w0rd)!»",
    "DB_PASSWORD=«$ecr3t-Horse»",
    "PGPASSWORD=«marmalade» psql -h db",
    "«POSTGRES_PASSWORD=postgres»",
    f"STRIPE_KEY=«{make_token(18)}»",
    f"MY_SERVICE_TOKEN=«{make_token(32, HEX_DIGITS)}»",
    f"SECRET_KEY_BASE=«{make_token(64, HEX_DIGITS)}»",
    f"SESSION_SECRET=«{make_token(900)}»",
    f"SESSION_TOKEN=«{make_token(8, HEX_DIGITS)}-41d4-4716-a716-{make_token(12, HEX_DIGITS)}»",
    "JWT_SECRET=«keyboard-cat-forever»",
    "db:\n  password: «swordfish»\n  port: 5432",
    "  password: «Blue_Falcon»\n",
    "  client_secret: «s3cr3tvalue»",
    "password = «hunter22»",
    f'{{"apiKey": "«{make_token(20)}»"}}',
    '{"password":"«correct horse battery»"}',
    r'{"content": "{\"password\": \"«marmalade»\"}"}',
    r'{"content": "A=1\nPASSWORD=«marmalade»\nB=2"}',
    'password: str = "«marmalade»"',
    f"config['api_key'] = '«{make_token(14)}»'",
    "<password>«marmalade»</password>",
    '<add key="DbPassword" value="«marmalade»"/>',
    "- name: DB_PASSWORD\n  value: «marmalade7»",
    "define('DB_PASSWORD', '«marmalade»');",
    "smtp.login('me', '«marmalade»')",
    f"tool --password «{PASSWORD}» --verbose",
    f"tool --api-key=«{make_token(16)}»",
    "mysql -u root -p«marmalade» shop",
    "curl -u admin:«marmalade» https://example.org",
    f"https://example.org/v1?api_key=«{make_token(16)}»&page=2",
    "Server=db;User Id=sa;Password=«marmalade1»;Encrypt=true",
    "postgres://app:«marmalade»@db:5432/shop",
    "redis://:«p@ss#1word»@cache",
    "CREATE USER app WITH PASSWORD '«marmalade»';",
    f"«{make_pem_boundary('BEGIN')}\n{make_token(64)}\n{make_token(63)}\nAb==\n{make_pem_boundary('END')}»",
    f"«{make_pem_boundary('BEGIN')}\\n{make_token(64)}\\n{make_token(30)}» and it stops",
    f"«{make_token(64)}\n{make_token(22)}\n{make_pem_boundary('END')}»",
    f"My password is «{PASSWORD}».",
    "my wifi password is «sunflower», can you make a QR code?",
    "The password for the staging server is «Winter2031!» so use that",
    "the password's «hunter22» btw",
    "I changed my password to «blue-otter-canyon» yesterday",
    'The admin password is "«open sesame now»".',
    "my password is «correct horse battery staple»",
    "Use «Hunter22x» as the password",
    "log in with admin / «S3cure!pass»",
    "Password:\n«Marmalade77»",
    "Mon mot de passe est «Soleil2031» merci",
    "mdp : «tournesol»",
    "le mot de passe du wifi c'est «tournesol»",
    "Şifrem «kedi1234»",
    "Mi contraseña es «mariposa»",
    "Mein Passwort lautet «Sonnenblume»",
    "password is «butterfly» and it fails",
    "my netflix password is «Chocolate!» can you rate it",
    "my «password is summer»",
    "password: «mypassword»",
    "Login: bob / «Zx9kLm2q»",
    "echo «Zx9kLm2q» | sudo -S ls",
    "PASSWORD = «correct horse battery staple»",
    "My PIN is «4821».",
    "the door code is «4821#»",
    "Le digicode est «48A21»",
    "le code de la porte : «7734»",
    "the code for the garage is «90210»",
    "«CVV 123»",
    f"my api key is «{make_token(32, HEX_DIGITS)}»",
    f"voici ma clé API : «{make_token(24)}»",
    "my seed phrase is «otter canyon velvet maple orbit lunar pepper cactus violin marble tiger ember»",
]
BENIGN_TEXTS = [
    f"commit {make_token(40, HEX_DIGITS)}\nindex 3f2a9c1..8b7d6e5 100644\n@@ -1,4 +1,5 @@",
    f"id = '{make_token(8, HEX_DIGITS)}-41d4-4716-a716-446655440000'; v = '10.4.1'",
    f'"integrity": "sha512-{make_token(86)}==",',
    f"golang.org/x/oauth2 v0.21.0 h1:{make_token(43)}=",
    f'checksum = "{make_token(64, HEX_DIGITS)}"',
    '"js-tokens": "^4.0.0",\n"jsonwebtoken": "9.0.2",\n"path-key": "3.1.1",\n"@octokit/auth-token": "^2.4.4"',
    '"registry-auth-token": "5.0.2", "generate-password": "~1.7.1"',
    "secretstorage==3.3.3\ntokenizers>=0.19\npasslib==1.7.4",
    "File \"auth/token.py\", line 12, in check_password\nKeyError: 'password'",
    'api_key = os.environ["API_KEY"]',
    "API_KEY=os.getenv('API_KEY')",
    "API_KEY = settings.OPENAI_API_KEY",
    "const token = process.env.GITHUB_TOKEN;",
    "password: ${DB_PASSWORD}\ntoken: ${{ secrets.TOKEN }}\nSECRET=$OTHER",
    "def login(user: str, password: str, token: Token | None = None, secret: SecretStr = None): ...",
    "max_tokens=4096, prompt_tokens: 123456, eos_token = '</s>'",
    "password = input()\npassword = getpass.getpass('Password: ')\nself.password = password",
    "connect(user=user, password=pw, api_key=api_key)",
    "if password == other or token != expected: pass",
    "sorted(rows, key=lambda row: row[1]); cache_key = 'user:123'",
    "password_file: /run/secrets/db\npassword_min_length = 12\nPWD=/home/app",
    '{"password": {"type": "string", "description": "The password for the account"}}',
    "Args:\n    password: The password of the user.\n    token: Bearer token.\n    api_key: Credentials for the"
    " service",
    "API_KEY=your-api-key-here\nTOKEN=<token>\nPASSWORD=********\nOPENAI_API_KEY=sk-...",
    "fetch(url, {credentials: 'include'})",
    "How do I hash a password with argon2id or sha256?",
    "My password is too short, and the password is incorrect.",
    "I forgot my password. What should I do?",
    "The password is stored in the database. The password is hashed.",
    "How do I reset my password on Windows11?",
    "Mon mot de passe est trop faible",
    "Basic authentication sends Bearer tokens. Authorization: required",
    "task-management-system-overview and disk-usage-report-2024-01 with sk-learn",
    "Connect pin 13 to the LED and pin the version to 2024",
    "The secret is patience. The key is consistency.",
    "http://localhost:8080/users/@me and docker run -p 8080:80",
    "AbstractSingletonProxyFactoryBean2Configuration",
    "set the random seed and then run the model with more data for each of the folds that you have",
    "passed: 1234, bypass=true, author: someone, keyboard: qwerty123",
    base64.b64encode(b"An ordinary sentence, only encoded for transport.").decode(),
]


@pytest.mark.parametrize("annotated_text", ANNOTATED_TEXTS)
def test_annotated_secret_is_detected(secret_scanner, annotated_text):
    assert not find_unmasked_values(secret_scanner, annotated_text)


@pytest.mark.parametrize("text", BENIGN_TEXTS)
def test_benign_text_has_no_findings(secret_scanner, text):
    assert find_values(secret_scanner, text) == []


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(PREFIXES),
    st.integers(),
    st.integers(32, 120),
    st.text(max_size=30) | st.sampled_from(["\\n", "%20", "word", "é", "task"]),
    st.text(max_size=30),
)
def test_vendor_key_is_detected_in_any_context(secret_scanner, prefix, seed, length, before, after):
    body = make_token(length, seed=seed)
    assert any(body in finding.value for finding in secret_scanner.find(before + prefix + body + after))


@pytest.mark.parametrize("prefix", ["", "x ", "a\\n", "blob"])
@pytest.mark.parametrize(
    "encode", [lambda text: base64.b64encode(text.encode()).decode(), lambda text: quote(text, safe="")]
)
def test_finding_covers_entire_encoded_secret(secret_scanner, prefix, encode):
    blob = encode(f'{{"password": "{PASSWORD}"}}')
    assert any(blob in finding.value for finding in secret_scanner.find(f"{prefix}{blob} end"))


def test_corrupt_rule_cache_is_rebuilt_by_concurrent_scanners(tmp_path):
    SecretScanner(tmp_path)
    (entry,) = tmp_path.rglob("*.vscdb")
    entry.write_bytes(b"damaged")
    with ThreadPoolExecutor(2) as pool:
        scanners = list(pool.map(SecretScanner, [tmp_path] * 2))
    key = "PMAK-" + make_token(24, HEX_DIGITS) + "-" + make_token(34, HEX_DIGITS)
    assert all(key in find_values(scanner, key) for scanner in scanners)
