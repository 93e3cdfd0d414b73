"""Finds secrets by their position: in a command, a connection string, a line of a config file or a call."""

import re
from collections.abc import Iterator

from ivy_router.privacy.detectors.patterns import PatternMatch, build_alternation
from ivy_router.privacy.detectors.secrets.heuristics import is_common_value, is_password_like, is_placeholder

_ARGUMENT = r"""('[^'\n]+'|\\?"[^"\n]+"|[^\s'"`-][^\s"`]*)"""
_OPTIONS = r"\b[^\n|;&]*?"
# Each program's own flag for a password. The same letter is a port or a path to other programs.
_PASSWORD_FLAGS = {
    r"mysql\w* mariadb\S* 7z[ar]? (?:un)?rar": "-p",
    r"sshpass \w+~login mongo(?:sh|dump|restore|export|import)? useradd usermod hydra": "-p ?",
    "redis-cli valkey-cli": "-a ",
    r"sqlcmd bcp osql isql (?:un)?zip mosquitto_[ps]ub ipmitool": "-P ?",
    r"ldap\w+ add-generic-password": "-w ",
    "ssh-keygen": "-[NP] ",
    r"snmp\w+": "-[cAX] ",
    r"openssl": "-[kK] ",
    r"secrets?~set secret~create": "(?:-b|--body|--value)[ =]",
    r"create-secret put-secret-value put-parameter": "--(?:secret-string|value)[ =]",
    r"create~secret": r"--from-literal[ =][\w.-]+=",
    r"curl wget https? xh lftp": r"""(?:-[uUa]|--(?:proxy-)?user|--auth)[ =]?[^\s:,"']+[:,]""",
    r"smbclient rpcclient": r"-U ?[^\s%]+%",
}
_LAST_ARGUMENT = build_alternation(r"""
    htpasswd~-\w*b\w*(?:~-\w+)*~\S+~\S+ net~user~[^\s/]+ /user:\S+ (?:add_user|change_password)~\S+
    wpa_passphrase~\S+ ConvertTo-SecureString(?:~-(?:String|AsPlainText|Force))*
    -(?:store|key|srcstore|deststore)pass mysqladmin~.*password vault~(?:login|operator~unseal) wifi-sec\.psk
    encrypt_string alias~set~\S+~http\S+~\S+ snmp-server~community (?:add-)?authtoken""")
_DIRECTIVE = build_alternation(r"""
    requirepass masterauth auth_pass r[ow]community rootpw bindpw enable~(?:secret|password)(?:~\d)? AUTH
    username~\S+(?:~privilege~\d+)?~(?:secret|password)(?:~\d)? pre-shared-key wpa-psk key-string
    option~(?:key|password)""")
CREDENTIAL_PATTERNS = [
    *(rf"\b{build_alternation(programs)}{_OPTIONS} {flag}{_ARGUMENT}" for programs, flag in _PASSWORD_FLAGS.items()),
    rf"{_LAST_ARGUMENT} {_ARGUMENT}",
    rf"(?m)(?:^[ \t]*|--|> ){_DIRECTIVE} {_ARGUMENT}\r?$",
    rf"\b(?:echo(?: -\w)?|printf) {_ARGUMENT} ?\| ?"
    r"(?:sudo -\w*S|[^\n|]*(?:passwd|(?:password|passphrase)-(?:stdin|fd)|--with-token|secret create|cryptsetup))",
    rf"\bsudo -S[^\n]*<<< ?{_ARGUMENT}",
    r"\b(?:machine \S+\s+password|login \S+\s+password) (\S+)(?:\s*$|\r?\n|\\n| (?:machine|login|account) )",
    r"""\b(?:curl|wget)\b[^\n]*? (?:-u|--user)[ =]?["'][^\s:]+:([^"'\n]+)""",
    # Whatever the program, a -p beside a user name is neither a port nor a path.
    r"""(?: -[uU] | --user(?:name)? |/u:)\S+ +(?:-[pP] |/p:)('[^'\n]+'|"[^"\n]+"|\d*[A-Za-z][^\s/:"`]{4,}(?:\s|$))""",
    r"""assword:? ?["'*]+\s+send(?: --)? "([^"\\\n]+)""",
    r"\b(?:\d+\.){3}\d+:\d{2,5}:[A-Za-z][\w.-]*:([^\s:]+)(?:\s|$)",
    r"\w@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}:([^\s:/~.]{6,})(?:\s*$|\r?\n)",
    r"(?i:/(?:reset|password|magic|invite|confirm|verify)[\w-]*/)([\w-]*\d[\w-]{19,})",
    r"""(?i:user\w*, ?pass\w*) = ["'][^"'\n]+["'], ?["']([^"'\n]+)""",
    r"://[^\s:/\"'<>]*:([^\s/\"'<>]+|[A-Za-z]\w*(?: \w+)+)@",
    r"(?:jdbc:oracle:\w+:|\b(?:sqlplus|expdp|impdp|rman target)(?: -\w+)* )\w+/([^\s@]+)",
    r"(?:-pass(?:in|out|word)? pass:|rclone [^\n]* pass )(\S+)",
    r"\w:([^\s:\"']+)@(?:tcp|unix)\(",
    r"(?m)^(?:\*|[A-Za-z][\w.-]*|\d+(?:\.\d+){3}):(?:\*|[56]\d{3}|\d543\d):[\w*-]+:[A-Za-z*][\w.@-]*:(\S+)\r?$",
    r"(\$(?:[1567y]|2[abxy]|apr1|argon2(?:id?|d))\$[\w./+=,$]{20,})",
]

CALL_PATTERN = (
    r"(?i)"
    + build_alternation(r"""
    log_?in sign_?in\w* auth(?:enticate)?(?:~?[=:]~?)? credentials? connect(?:ion)? pdo wifi\.begin bind(?:_s)? ftp
    jwt\.\w+ hmac(?:\.new)? fernet hashpw checkpw bcrypt\.\w+ aes\.\w+ password_hash [th]otp""")
    + r"""\(((?:[^()\n"']|\([^()\n]*\))*["'](?:[^()\n]|\([^()\n]*\))*)"""
)
_ARGUMENTS = re.compile(r"""\s*b?\\?(["'])(.*?)\\?\1[^,]*|(?:[^,({]|[({][^)}]*[)}]?)+""")
# The index of the secret argument, by function name.
_SECRET_POSITIONS = [
    (re.compile(pattern, re.IGNORECASE), position)
    for pattern, position in (
        (r"(?:ssh|client)\.connect", 3),
        (r"getconnection|(?:sqli?|db)[_.]connect|pdo|ftp", 2),
        (r"log|sign|auth|cred|wifi|wlan|bind_s|jwt|hmac\(|aes\.(?:en|de)", 1),
        (r"hmac|fernet|pw|bcrypt|aes|hash|otp", 0),
    )
]


def extract_credential(match: PatternMatch) -> Iterator[str]:
    """Yield the credential in `match`. A common word is yielded with the text before it."""
    value = match.value.strip().strip("\\\"'")
    if value and not is_placeholder(value) and not re.fullmatch(r"/[a-z]+(?::\w+)?", value):
        yield match.full_text.strip() if len(value) < 4 or is_common_value(value) else value


def find_secret_arguments(match: PatternMatch) -> Iterator[str]:
    """Yield the secret string arguments of a call that `CALL_PATTERN` matched."""
    callee = re.split(r"[^\w.]", match.before[-20:])[-1] + match.full_text.partition("(")[0] + "("
    secret_position = next((position for pattern, position in _SECRET_POSITIONS if pattern.search(callee)), None)
    for position, argument in enumerate(_ARGUMENTS.finditer(match.value)):
        value = argument[2]
        if not value or is_placeholder(value) or is_common_value(value):
            continue
        if position == secret_position or (position and is_password_like(value)):
            yield value
