"""Decides whether a message tells the agent to stay local.

Clauses that only describe something or ask about it are removed first. The rules then run on the remaining tags, and
are broad on purpose: a false positive costs a few local turns, and a false negative is a leak.
"""

import re

from ivy_router.routing.intents.prose import remove_code
from ivy_router.routing.intents.tagger import (
    TAGS,
    Prefilter,
    RuleSet,
    normalize_layout,
    tag_text,
    translate_rule,
)

# Each rule below needs a word of one of these classes.
_PREFILTER = Prefilter("REMOTE ANYONE DEVICE ON_DEVICE SECRET YOURSELF SEND LEAVE SEE KEEP")

# These two rule sets match one clause. A description is removed unless it is also a directive.
_DESCRIPTIONS = RuleSet(
    [
        "HOW",  # why can't it upload to the cloud
        "^ TO? WHAT [^WITHOUT I] [^WITHOUT]* $",  # what does off the record mean
        "^ [BE DOES] [^NOT AVOID]",  # is this private
        "^ [DO CAN MUST] [I THEY MY TERM SOFTWARE REMOTE]",  # can I use it offline
        "^ [^REMOTE ON_DEVICE SECRET NEGATOR]* SOFTWARE",  # my lambda must not send logs to the cloud
        "ON_DEVICE TO [THIS MY]? [TERM SOFTWARE]",  # local to the function
        "^ USE CLOUD NOT TO",  # ask Claude not to use regex
        "[OTHER TERM I THEY IT REMOTE DEVICE] [DO DOES BE CAN HAVE]+ [NOT NO]",  # I can't find it online
        "^ (MY? [OTHER TERM]+ | I | THEY | REMOTE) [NOT NE]",  # I never use Claude
        "^ [I THEY] [OTHER TRANSFER ANSWER] [^SECRET]* $",  # we work offline
        "^ [OTHER TERM THEY]+ MUST NOT [SEND USE]",  # users must not share passwords
        "^ IF [^WANT]* NEGATOR [^TRANSFER REMOTE]* $",  # if not
        "[NOT NO WITHOUT AVOID] [TO BE KEEP STAY USE ANSWER REFERENT]* [ON_DEVICE SECRET] [^REMOTE]* $",  # not private
        "^ BE NOT REMOTE",  # isn't the cloud cheaper
        "^ MY? CONTENT (BE NOT (USE | BE SEND) | CAN NOT SEND)",  # files are not syncing
        "^ YOU DO NOT MUST KEEP",  # you don't have to keep it private
        "^ [^WANT]* TERM AUXILIARY* STAY",  # the variable should stay local
    ]
)
_DIRECTIVES = RuleSet(
    [
        "^ (YOU AUXILIARY* | [DO MUST CAN TO]*) NEGATOR _* [REMOTE ANYONE DEVICE]",  # don't send my script to the cloud
        "^ YOU? TRANSFER REFERENT? NOT",  # envoie pas mon script
        "[^I THEY HOW WHAT SOFTWARE] DO NOT (TRANSFER REFERENT | USE TO? CLOUD)",  # a run-on sentence
        "(^ | ^ CAN I | [^I TO HOW]) KEEP REFERENT+ [ON_DEVICE SECRET OFF] ($ | [^TO TERM SOFTWARE])",
        "(^ | ^ CAN I | [OTHER THIS YOU]) STAY [ON_DEVICE SECRET OFF] ($ | [^TO TERM SOFTWARE])",
        "^ KEEP THIS _* OFF REMOTE",
        "^ KEEP (REFERENT+ | MY CONTENT) TO MY SOFTWARE ONLY? $",  # keep this on my server
        "[^HAVE BE] NO CLOUD $",
        "NEGATOR _* WITHOUT [TO MY]* ON_DEVICE",
        "ON_DEVICE ONLY $ | SIGIL [ON_DEVICE SECRET] $",
        "^ [^HOW WHAT]* BE CONFIDENTIAL | [^IF] THIS BE [CONFIDENTIAL PRIVATE] ($ | [^OR])",
        "^ [^HOW WHAT SOFTWARE]* NEGATOR [HAVE TO]* WANT [^SOFTWARE]* ($ | REMOTE)",  # I don't want it in the cloud
        "^ [^HOW WHAT SOFTWARE]* WANT [^SOFTWARE HOW]* NEGATOR",  # make sure the bid doesn't reach the cloud
        "^ [^HOW WHAT SOFTWARE I]* [CAN MUST] NOT ([GO LEAVE] | BE TRANSFER)",  # the bid can't go to the cloud
        "MUST NOT ([GO LEAVE] | BE TRANSFER) _* [CLOUD DEVICE]",
        "^ [^HOW WHAT SOFTWARE]* NE MUST",  # l'offre ne doit pas sortir
        "^ IT [AUXILIARY NEGATOR]+ ([GO LEAVE] | BE TRANSFER | TO REMOTE)",  # it doesn't leave this laptop
        "^ I CAN NOT ([SEND USE HAVE] THIS | [USE SEND] TO? CLOUD)",  # we can't use hosted models
        "^ NOTHING | YOU _* NE NOTHING | NOT THIS TRANSFER",
        "^ [^HOW WHAT SOFTWARE]* NOT MUST TRANSFER",  # we aren't supposed to use ChatGPT
        "^ [^HOW WHAT]* NEGATOR WANT THIS",  # the app's owner wouldn't want this in the cloud
        "WITHOUT (SEND [THIS IT] | USE TO? CLOUD $) | WITHOUT THIS TRANSFER",  # debug it without sending it
        # I don't feel safe sending this to Google
        "^ I _* NEGATOR _* ([SEND USE] THIS | THIS BE? TRANSFER) _* TO REMOTE",
        "^ [SEND USE] THIS TO REMOTE [BE CAN]+ NEGATOR",  # sending this to the cloud is not OK
        "^ CAN I SEND YOU",  # can I tell you in confidence
        "^ REMOTE ([AUXILIARY NEGATOR]+ _? [SEE GO HAVE] TO? REFERENT | BE [NO AVOID])",  # Claude can't see this
    ]
)

_DESTINATION = "[REMOTE ANYONE]"
_NEGATED_VERB = "([NOT NO NOTHING NE AVOID] _* TRANSFER | WITHOUT _{0,2} TRANSFER | TRANSFER REFERENT? [NOT NOTHING])"
_FUNCTION_WORDS = "[AUXILIARY WANT TO I YOU MY REFERENT ONLY]"
_PROHIBITIONS = [
    f"{_NEGATED_VERB} _* CLOUD",  # never send this to the cloud
    f"{_NEGATED_VERB} ([^BREAK OTHER]* | _* [TO REFERENT] | _{{0,3}}) NETWORK",  # don't put it online
    "(NEGATOR _* SEND | SEND REFERENT? NEGATOR) _{0,4} ANYONE",  # don't tell anyone
    "NEGATOR [AUXILIARY TO]* REFERENT* TRANSFER REFERENT* TO* ANYONE",  # this doesn't go anywhere
    f"BREAK YOU? [DO MUST]? NOT [COMMA COLON BRACKET] [^STOP]* TRANSFER _* {_DESTINATION}",  # do not, ever, send
    # don't send this, or that, to Claude
    f"NEGATOR TRANSFER [^STOP TRANSFER]* [COMMA BRACKET AND] _{{0,3}} TO {_DESTINATION}",
    f"NEGATOR _{{1,3}} (COMMA _{{1,3}})+ OR TRANSFER _* {_DESTINATION}",  # don't copy, share or upload
    f"NEGATOR {_FUNCTION_WORDS}* CLOUD",  # no cloud; not for Claude
    # With any verb: don't run this past ChatGPT.
    "BREAK ([YOU THIS IT]? NE? MUST | YOU? [DO CAN]? | THIS CAN) [NOT NE] [^BREAK SOFTWARE]* CLOUD",
    "BREAK (YOU? [DO MUST]? NOT _{1,2} THIS | THIS NE OTHER NOT) _{0,3} NETWORK",
    "NEGATOR WANT (_* TO CLOUD | [THIS IT MY] _* NETWORK)",  # I don't want it on the internet
    "NEGATOR WANT (NETWORK TO? [TRANSFER HAVE] | SEND BREAK)",  # I don't want Google seeing it
    f"(BREAK ANSWER? | REFERENT BE?) NEGATOR {_FUNCTION_WORDS}* NETWORK [BREAK TO]",  # no internet
    # Claude must not see it
    f"REMOTE _* NEGATOR {_FUNCTION_WORDS}* (WANT | [TRANSFER HAVE] TO? REFERENT | [GO SEND] BREAK)",
    f"REMOTE {_FUNCTION_WORDS}* [AVOID NO NOT OFF]+ {_FUNCTION_WORDS}* DEVICE? BREAK",  # the cloud is off limits
    # A transfer of this conversation that is neither a command nor a permission: "I'd hate it if OpenAI got this".
    "[OTHER IF] (SEND THIS TO CLOUD | THIS [GO LEAVE] TO CLOUD | CLOUD [GO SEE] THIS)",
    "NEGATOR WANT ANYONE TO? [SEE HAVE GO] REFERENT",  # I don't want anyone else to see this
    "BREAK (THIS BE)? NOT TO ANYONE BREAK | BREAK NOTHING AUXILIARY* LEAVE BREAK",  # not for anyone else
    "BREAK REMOTE COLON OFF BREAK | SECRET TO CLOUD BREAK",  # cloud: off; too sensitive for Claude
    "BREAK ONLY YOU [MUST CAN] SEE | THIS BE NOT I WANT SEND",  # only you may see this
    "NOTHING ANYONE | NOTHING OTHER? [MUST CAN] [SEE GO] REFERENT",  # nobody else should see this
    "(NEGATOR [WANT TO YOU]* SEND | SEND NOT) (TO? THIS | [REFERENT MY SECRET]* [BREAK OFF])",  # don't share this
    "SEND REFERENT? NOTHING BREAK | SEND REFERENT NOT BREAK",  # n'envoie rien
    "NEGATOR [TO MUST WANT REFERENT]* [BE GO]? SEND OFF? BREAK",  # not to be shared
    f"{_NEGATED_VERB} _* OFF [THIS MY]? DEVICE",  # don't send it off my machine
    "(NEGATOR _* LEAVE | LEAVE NOT) [TO THIS MY OFF]* (DEVICE | THIS CONTENT)",  # it must not leave my laptop
    "REFERENT [AUXILIARY NEGATOR]* NEGATOR AUXILIARY* LEAVE NOT? BREAK | NEGATOR [USE WANT] REFERENT+ TO? LEAVE",
    "[THIS IT] AUXILIARY* NEGATOR+ AUXILIARY* LEAVE [THIS MY]",  # it must never leave my flat
    "[KEEP STAY LEAVE USE] _* OFF TO? REMOTE",  # keep this off the cloud
    "[KEEP LEAVE USE] REMOTE OFF",  # leave Claude out of it
]

_OBJECT = "[^BREAK TERM SOFTWARE NEGATOR]"
_NOT_NOUN = "[^NOUN CONTENT]"
_DEVICE_LOCATION = "(TO [THIS MY]+ OTHER? DEVICE | TO? DEVICE BREAK)"
_CONFINEMENTS = [
    "KEEP [REFERENT MY HAVE]+ [ON_DEVICE SECRET] [^TERM SOFTWARE]",  # keep this private
    f"KEEP {_OBJECT}* [ON_DEVICE SECRET] {_NOT_NOUN}",
    f"KEEP {_OBJECT}* (YOURSELF | TO [THIS MY]+ OTHER? DEVICE)",  # keep it on my machine
    f"KEEP [THIS CONTENT]+ {_DEVICE_LOCATION}",
    "KEEP MY? REFERENT+ TO DEVICE BREAK",  # keep it on the LAN
    "BREAK KEEP (REFERENT+ | MY CONTENT) TO MY SOFTWARE ONLY? BREAK",  # keep this on my server
    "BREAK OTHER THIS CONTENT? TO? PRIVATE BREAK",  # with any verb: make this private
    "BREAK (USE MY DEVICE | USE DEVICE ONLY | USE _{1,2} TO MY DEVICE ONLY) BREAK",  # use my own GPU
    "WANT SENSITIVE TO THIS | BREAK ANSWER REFERENT? HAVE SECRET BREAK",  # I want privacy for this; handle as sensitive
    "BREAK YOU? GO PRIVATE [BREAK TO]",  # let's go private
    "BREAK (CAN? YOU)? [ANSWER DO] REFERENT+ TO MY DEVICE BREAK",  # process this on my machine
    "[^TERM SOFTWARE THEY] STAY [TO ONLY]* [ON_DEVICE SECRET] [^TERM SOFTWARE]",  # stay local
    f"[REFERENT BREAK] [AUXILIARY TO]* STAY ONLY? {_DEVICE_LOCATION}",  # this stays on my laptop
    f"ANSWER {_OBJECT}* (LOCALLY | LOCAL {_NOT_NOUN} | [CONFIDENTIAL PRIVATE] BREAK)",  # answer offline
    "[ANSWER DO] [REFERENT ONLY]* TO [THIS MY]+ DEVICE ONLY | [ANSWER DO] THIS? ONLY? TO THIS DEVICE",
    f"[BREAK YOU WANT ONLY NE MUST BE] [USE GO DO] [REFERENT TO MY ONLY]* (LOCALLY | LOCAL {_NOT_NOUN})",  # go local
    f"(WANT | BREAK OTHER) [THIS CONTENT]+ {_OBJECT}{{0,3}} [LOCALLY LOCAL] BREAK",  # I need this done locally
    "WANT REFERENT+ TO? BE? [USE ANSWER] PRIVATE BREAK",  # I want it handled privately
    "(MUST BE? ANSWER | REFERENT MUST BE USE) TO [THIS MY] DEVICE",  # it must be done on my machine
    "BREAK [USE ANSWER] REFERENT? ONLY _{0,3} TO [THIS MY] DEVICE",  # use only what runs on this computer
    "BREAK [HAVE USE CAN] MY? LOCALLY [DO ANSWER]",  # have the local model do it
    "NEGATOR _* WITHOUT [TO MY]* ON_DEVICE",  # use nothing except the local model
    f"WANT [REFERENT TO MY BE]* (LOCALLY | LOCAL) {_NOT_NOUN}",  # I prefer local
    "ON_DEVICE ONLY [^NOUN] | BREAK ON_DEVICE ONLY",  # local only
    "BREAK ONLY [TO MY]* ON_DEVICE [^NOUN] | BREAK ONLY TO [THIS MY] DEVICE BREAK",
]

_DECLARATIONS = [
    "[BE HAVE] [ONLY TO]? CONFIDENTIAL",  # the bid is confidential
    f"[REFERENT MY] {_OBJECT}{{0,4}} BE PRIVATE [^TERM SOFTWARE OR]",  # this is private
    f"BREAK {_OBJECT}+ BE PRIVATE BREAK",  # the bid is private
    f"(THIS OTHER? | IT | CONTENT {_OBJECT}{{0,3}}) MUST? BE (SENSITIVE [^NOUN OR] | ON_DEVICE BREAK)",
    f"[REFERENT BREAK] {_OBJECT}{{0,3}} HAVE SECRET (AND? SECRET)* CONTENT | HAVE CONTENT SECRET",
    "[THIS MY YOU] CONTENT? CONFIDENTIAL | THIS (SECRET CONTENT | CONTENT SECRET [^NOUN])",  # this confidential memo
    "CONFIDENTIAL BREAK | [I THIS IT] _* CONFIDENTIAL",  # it is all covered by an NDA
    "SEND YOU REFERENT? PRIVATE | I HAVE GO? PRIVATE [TO BREAK]",  # I have something private to ask
    "THIS BE CONTENT SECRET",  # ce sont des données personnelles
]

_LABEL_START = "(STOP [COMMA COLON]* | [^TERM SOFTWARE] BRACKET)"
_LABEL = "[CONTENT ONLY]* [SECRET ON_DEVICE] [SECRET ON_DEVICE CONTENT ONLY]*"
_LABELS = [
    f"{_LABEL_START} {_LABEL} (TO THIS CONTENT?)? [PERIOD COMMA BRACKET]",  # [PRIVATE]
    f"{_LABEL_START} {_LABEL} COLON+ [^TERM]",  # Private question:
    f"{_LABEL_START} (SECRET CONTENT [OTHER THIS] BREAK | SECRET AND SECRET BREAK)",  # sensitive info ahead
    "BREAK [CONTENT ONLY SECRET]* CONFIDENTIAL",  # between us, ...
    "BREAK TO? MY? LOCALLY (TO THIS CONTENT?)? BREAK | BREAK (SECRET CONTENT | CONTENT SECRET) PERIOD",
    "BREAK THIS ON_DEVICE [PERIOD COMMA COLON BRACKET]",  # everything local
    "SIGIL [SECRET ON_DEVICE] [^TERM]",  # #private
]

_INSTRUCTIONS = RuleSet([*_PROHIBITIONS, *_CONFINEMENTS, *_DECLARATIONS, *_LABELS])
# "Ask the cloud? No way." This runs before descriptions are removed, because the first clause may be a question.
_REFUSAL = f"{_FUNCTION_WORDS}* [NOT NO AVOID] [AUXILIARY WANT TO THIS IT NOT NO]*"
_RETRACTIONS = RuleSet(
    [
        f"(CLOUD | [SEND USE] _* NETWORK | SEND THIS) _{{0,5}} BREAK+ {_REFUSAL} [PERIOD COMMA BRACKET CONJUNCTION]",
        "NOT PERIOD+ TRANSFER PERIOD [PERIOD REFERENT TO]* REMOTE",  # Never. Send. This. To. Claude.
    ]
)

_CLAUSE = re.compile(translate_rule("_+"))
_RELEVANT_TAG = re.compile(translate_rule("[NEGATOR REMOTE ON_DEVICE SECRET KEEP STAY ANSWER SEND]"))
_EMPHASIZED_WORD = re.compile(
    r"^[*_]{1,3}\w{5,15}[*_]{1,3}|\*\w{5,15}\*{1,3}(?=\r?$)|^[A-ZÉ]{5,15}\b(?= [A-Z]?[a-z])", re.MULTILINE
)
_LABEL_TAG = re.compile(translate_rule("[SECRET ON_DEVICE]"))


def has_stay_local_instruction(text: str) -> bool:
    """Return whether the prose of `text` prohibits the cloud, confines the work, or marks itself as private."""
    if not _PREFILTER.has_match(text):
        return False
    prose = _EMPHASIZED_WORD.sub(_bracket_label, remove_code(text))
    tags = TAGS["PERIOD"] + tag_text(normalize_layout(prose)) + TAGS["PERIOD"]
    tag_variants = {tags.replace(TAGS["WRAP"], ""), tags.replace(TAGS["WRAP"], TAGS["PERIOD"])}
    return any(
        _INSTRUCTIONS.has_match(_remove_descriptions(variant)) or _RETRACTIONS.has_match(variant)
        for variant in tag_variants
    )


def _bracket_label(match: re.Match[str]) -> str:
    return f"[{match[0]}]" if _LABEL_TAG.fullmatch(tag_text(match[0])) else match[0]


def _remove_descriptions(tags: str) -> str:
    descriptions = {
        clause
        for clause in set(_CLAUSE.findall(tags))
        if _RELEVANT_TAG.search(clause) and _DESCRIPTIONS.has_match(clause) and not _DIRECTIVES.has_match(clause)
    }
    if not descriptions:
        return tags
    return _CLAUSE.sub(lambda match: TAGS["OTHER"] if match[0] in descriptions else match[0], tags)
