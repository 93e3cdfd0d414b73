"""Patterns for follow-up messages in English, French and Turkish: features for the classifier, and a few rules.

All patterns match lower-case text without accents. Except in `is_dependent_on_reply`, it has no apostrophes either.
"""

import re

from ivy_router.ml.normalization import strip_accents

_MAX_FRAGMENT_WORDS = 7
_MAX_DEPENDENT_WORDS = 30  # A longer message states its own subject.
_PRONOUN_CONTEXT_CHARS = 60
_CONJUNCTIONS = ("and ", "et ", "ya ")

_INCORRECT = (
    r"wrong|incorrect|false|inaccurate|nonsense|rubbish|useless|faux|fausse|inexact|errone|n ?importe quoi|hors sujet"
    r"|a cote de la plaque|yanlis|hatali|sacma|alakasiz|alakasi yok|dogru degil"
)
_MISUNDERSTOOD = (
    r"(?:not|isnt|wasnt) what i (?:meant|mean|asked|wanted|want|said|need|was)|not my question|thats not (?:it|right)"
    r"|you(?:ve| have)? (?:didnt|did not|dont|do not|havent) (?:understand|understood|get it|answer|listen|read)"
    r"|you(?:ve| have)? (?:misunderstood|misread|got it wrong|made (?:that|it) up)|you(?:re| are) (?:wrong|mistaken)"
    r"|pas ce que (?:je|j ?ai|j ?avais) ?(?:t ?ai |te )?(?:voul|veux|demand|di[st]|cherch)\w*"
    r"|pas ma question|c ?est pas ca\b|n ?est pas ca\b|tu te trompes|vous vous trompez"
    r"|(?:tu n ?as|t ?as|tu as|vous n ?avez) (?:pas|rien|mal) (?:compris|repondu|lu)|tu t ?es trompe"
    r"|anlamadin|anlamamissin|yanlis anla(?:din|missin)|kastetmedim|sormadim|demek istemedim|istedigim bu degil"
)
# Each entry is one input feature, so the trained weights depend on this order.
_COMPLAINT_ALTERNATIONS = (
    _INCORRECT,
    _MISUNDERSTOOD,
    # A report of failure.
    r"(?:doesnt|does not|didnt|did not|not|isnt|wont) (?:work|help|compil|run|fix|chang|exist)|same (?:error|problem)"
    r"|no (?:such|difference|change|luck|effect)|nothing (?:happen|chang)|(?:marche|fonctionne"
    r"|compile|existe) (?:\w+ )?pas"
    r"|pas (?:marche|fonctionne)|meme (?:erreur|probleme|souci)|rien change|change rien|calismi?[ya]|olmadi|olmuyor"
    r"|olmamis|ayni hata|degismedi|yaramadi",
    r"still|toujours (?:pas|rien|l|faux)|hala|yine|gene\b",
    # A request to retry.
    r"try again|redo|start over|check again|look again|properly|recommence|refais|reessa|reverifie|relis|bastan"
    r"|tekrar (?:dene|bak|kontrol)|duzgun",
    # A restatement of the request.
    r"i (?:said|asked|meant|told you|wanted)|j ?(?:ai|avais) (?:dit|demande)|je (?:t ?ai|parlais|voulais|parle d)"
    r"|demistim|dedim|istemistim|istedim|sordum|kastett",
    # A complaint about the reply's content.
    r"you(?:ve)? (?:forgot|missed|left|ignored|skipped|just|only|didnt|changed|removed|broke)"
    r"|missing|the rest|where(?:s| is)"
    r"|(?:tu as|t ?as) (?:oublie|saute|change|supprime)|tu n ?as pas|il (?:en )?manque|eksik"
    r"|unut(?:tun|mus)|\w+m[iu]ss[iu]n\b",
    r"^(?:no+|nope|nah|non|nan|hayir|yok)\b",
    r"not\b|\w+nt (?:a|the|what|it|that|there|\w+ed)\b|pas\b|degil|yok\b",
    r"(?<=, )(?:not|pas)\b|^(?:not|pas) (?:that|this|ca|cel|l)|degil \w",
)
_FEATURE_ALTERNATIONS = (
    *_COMPLAINT_ALTERNATIONS,
    # Thanks and praise.
    r"thank|thx|cheers|great|perfect|nice|lovely|beautiful|brilliant|awesome|excellent|love it"
    r"|exact[le]|interesting|cool"
    r"|not bad|(?:that|it) (?:worked|works|fixed)|works now|merci|parfait|super|genial|nickel|top\b|joli|bravo|pas mal"
    r"|impec|ca (?:a )?marche\b(?! (?:\w+ )?pas)|tesekkur|sag ?ol|harika|mukemmel|guzel|eline saglik|tam (?:iste|ara)",
    # A change of mind, or the owner's own mistake.
    r"actually|instead|on second thought|my (?:bad|mistake|fault)|i (?:was wrong|forgot|misread"
    r"|should have)|never ?mind"
    r"|sorry|finalement|plutot|en fait|tout compte fait|j ?ai oublie|je me (?:suis )?tromp|pardon|laisse tomber"
    r"|aslinda|vazgectim|bos ?ver|unuttum|benim hatam|\w+[ae]l[iu]m\b",
    # An additional request.
    r"also|too\b|another|add\b|now\b|next|same (?:for|again|thing)|(?:what|how) about|aussi|ajoute|maintenant|pareil"
    r"|une? autre|ensuite|peki|simdi|ekle|baska|bir de|icin de|aynisi",
    r"^(?:and|et|ya|ve)\b",
    r"my|mon\b|ma\b|mes\b|benim",
    r"why|how come|pourquoi|neden|niye",
    # An approval.
    r"^(?:yes|yeah|yep|ok|okay|sure|oui|ouais|d ?accord|evet|tamam|olur)\b|go ahead|go for it|do it|proceed|vas.y"
    r"|allez.y|fonce|feu vert|devam|basla",
    # A pasted error message.
    r"(?:error|exception|erreur|fatal|panic)\b ?[:\d(\[]|\w{1,30}(?:error|exception)\b|traceback|not (?:found|defined)"
    r"|is not a function|undefined|cannot find",
)
_FEATURE_PATTERNS = [re.compile(rf"\b(?:{alternation})") for alternation in _FEATURE_ALTERNATIONS]
_QUOTATION = re.compile(r'"[^"]*"')
_LEADING_FILLER = (
    r"(?:(?:no+|nope|non|hayir|sorry|but|mais|ama|still|again|encore|toujours|yine|hala|bu|sen|beni)\b\W*)*+"
)
_FAILURE_REPORT = (
    r"(?:that|this|it) (?:still )?(?:didnt|did not|doesnt|does not) (?:work|help)"
    r"|ca (?:ne |n ?a )?(?:(?:marche|fonctionne) (?:toujours )?pas|pas (?:marche|fonctionne))|ise yaramadi"
    r"|(?:pas (?:bon|juste|correct)|b?oyle degil|olmadi|olmamis|calismiyor)(?=\W*$)"
    r"|you got (?:that|this) wrong|(?:tes|tu es) a cote de la plaque"
    r"|mauvaise reponse|(?:wrong (?!chat|window|button)\w+|try again|recommence|reessaie|tekrar dene)(?=\W*$)"
)
_EXPLICIT_CORRECTION = re.compile(
    rf"{_LEADING_FILLER}(?:(?:thats|that is|that|this is|its|it is|c ?est|ce n ?est|ce|onu|bunu"
    r"|your answer is|ta reponse est) )?"
    r"(?:(?:still|just|all|completely|totally|encore|toujours|completement|tamamen) )?"
    rf"(?:(?:{_MISUNDERSTOOD})(?! (?:to hear|entendre))"
    rf"|(?:{_INCORRECT}|(?:not|isnt) (?:right|correct|true)|{_FAILURE_REPORT})"
    r"(?: (?:again|answer|cevap))?(?:$| ?[.,;:!]))"
)
# An exclamation that is followed by more words is as often about the facts that the reply reported.
_EXCLAMATION = re.compile(r"(?:rubbish|useless|nonsense|n ?importe quoi|sacma)\W+\w")
_TRUE_OR_FALSE = re.compile(r"true or false|vrai ou faux|dogru mu,? yanlis mi")
_GIVE_UP_PHRASE = re.compile(
    r"\b(?:sorry|unfortunately|unable|cant|cannot|couldnt|could not|dont (?:know|have)|(?:not"
    r"|wasnt) (?:sure|able)|failed|timed out|went wrong|error occurred|erreur est survenue|hata olustu"
    r"|desole|malheureusement|impossible|je (?:ne |n)\w+ (?:\w+ )?(?:pas|rien)|echoue|uzgunum|maalesef|bilmiyorum"
    r"|\w{2,20}[ae]m(?:[iu]yorum|[ae]dim))"
)

# Phrases that refer to the reply, at any position in the message.
_REPLY_REFERENCE = re.compile(
    r"\b(?:you(?: have|'ve)?(?: just)? (?:said|wrote|written|gave|given|mentioned|suggested|proposed|listed|described"
    r"|recommended|showed|made|told|used|mean|meant)"
    r"|your (?:last |previous |first |second )?(?:answer|reply|response|suggestion|proposal|version|draft|plan|list"
    r"|code|example|solution|explanation|summary|point)s?(?! (?:step|with|in|rigorously|carefully)\b)"
    r"|the (?:above|former|latter)|(?:as|from|text|code|list|answer) above|do the same"
    r"|the (?:first|second|third|fourth|fifth|last|other|previous|same) (?:one|option|point|step|item|version"
    r"|suggestion|idea|approach|example|answer|bullet|part|paragraph|thing)s?\b(?! (?:of|in|to|that|who)\b)"
    r"|(?:option|step|point|item|etape|choix) (?:\d|[b-d]|one|two|three|deux|trois)\b(?! (?:of|de|du)\b)"
    r"|which (?:one|of (?:those|these|them|the two))|(?:that|this|the \w+) one\b(?![-'])|go ahead|vas[ -]y|allez[ -]y"
    r"|(?:tu (?:as|m'as|viens d[e'])|vous (?:avez|m'avez|venez d[e'])) ?(?:di[tr]|ecri|donn|propos|sugger|cit)\w*"
    r"|(?:ta|ton|tes|votre|vos) (?:derniere? |premiere? )?(?:reponse|proposition|suggestion|version|plan|liste|code"
    r"|exemple|solution|explication|resume|texte|brouillon)s?|ci-dessus|cel(?:ui|le|les)-(?:ci|la)|ceux-(?:ci|la)"
    r"|l[ae] (?:premier|deuxieme|second|troisieme|dernier)e?"
    r"(?=\W*$| ?,| (?:option|point|version|solution|idee|etape|choix)\b(?! d))|(?:la|le) meme (?:chose|en|pour|avec)"
    r"|(?:ikincisi|ikinci secene|ilki|sonuncu|yukaridaki|dedigin|yazdigin|cevabin)\w*)\b"
)
_OPENING_PHRASES = re.compile(
    r"(?:\W*+\b(?:ok(?:ay)?|thanks?|thank you|great|good|nice|perfect|cool|yes|no|now|then|so|also|but|please|just"
    r"|(?:can|could|would|will) you|merci|super|parfait|bien|bon|oui|non|alors|mais|maintenant|d'accord|stp"
    r"|(?:peux|pourrais)[ -]tu|tu (?:peux|pourrais)|(?:pouvez|pourriez)[ -]vous|est-ce que|tamam|peki|simdi|lutfen"
    r"|tesekkurler|evet|hayir)\b(?!'))*+\W*"
)
# The next three patterns are matched after `_OPENING_PHRASES`. This one is a request with no object.
_ELLIPTICAL_REQUEST = re.compile(
    r"(?:what|how) about|same\b|again\b|another one|\w+-(?:le|la|les|en)\b|(?:le |la |les |l')\w+(?:er|ir|re)\b"
    r"(?=\W*$| (?:en|plus|dans|un peu)\b)|(?:bunu|sunu|onu|bunlari|bunun|onun)\b"
    r"|(?:another|more|why(?: not| so)?|how(?: so| come)?|continue(?: the \w+)?|go on|keep going|carry on|proceed"
    r"|elaborate|expand|explain|simplify|shorten|rephrase|rewrite|retry|summari[sz]e|translate|try again|tell me more"
    r"|(?:be |sois |fais )?(?:more|less|fewer|plus|moins) \w+|(?:a bit |much )?(?:short|long|simpl)er|(?:in|en) \w+"
    r"|(?:give|show)(?: me)? (?:an? |some |more |another )?(?:example|detail|source)s?|are you sure|really"
    r"|(?:developp|continu|detaill|precis|resum|reformul|simplifi|expliqu|recommenc|reessai)e[rz]?|poursuis"
    r"|raccourcis|traduis|traduire|encore|pourquoi|comment|(?:donne(?:-moi)? )?(?:un |des )?(?:autres? )?exemples?"
    r"|une? autre|dis[ -]m'en plus|la suite|pareil|idem|t'es sur|devam(?: et)?|neden|daha \w+(?: \w+)?|kisalt|acikla"
    r"|ozetle)(?:,? (?:please|more|further|a bit|a little|(?:in|into|to|en) \w+|un peu|plus|davantage|stp))*\W*$"
)
# A pronoun that has no antecedent in the message.
_UNRESOLVED_PRONOUN = re.compile(
    r"(?:[\w'-]+ ){0,3}?(?:it|them|those|ca|cela|(?:this|these)(?=\W*$|[,.?!]| (?:in|into|to|as|for|with|more|is|mean"
    r"|work|code|text|list|answer|plan|up|down|\w+ly)\b))\b"
    r"|(?:[\w'-]+ ){0,3}?that\b(?! (?:a|an|the|every|any|all|there|no|if|for (?:all|any|every)|i|we|you)\b)"
    r"|(?!.* and )[^.?!]* (?:of|on|about|from|with|for) (?:that|those)\W*$"
)
_NON_REFERENTIAL_PRONOUN = re.compile(
    r"\b(?:time|day|date|year) is it|\bis it (?:\w+ (?:to|that|if|when|in|for)\b|going to|raining|worth)|\bit take"
    r"|\bwill it (?:rain|snow|be)|\bhow(?:'s| is) it going|\bca (?:va|roule)\b|\bca \w+(?: dire"
    r"| a)? (?:quoi|combien) \w"
    r"|\bdoes it (?:mean|cost) (?:to|when|if)|^it(?:'s| is) |^(?:prove|show|note|remember|suppose|assume) that (?!it\b)"
    r"|^\w+ (?:an?|the|some|two|three|four|five|ten|\d+|\w+'s) \w+ that\b"
)
_PASTED_CONTENT = re.compile(r""":\s*\S.{15}|["`].{12}""")


def strip_accents_and_apostrophes(normalized_text: str) -> str:
    """Remove the accents and apostrophes of `normalized_text`, as the patterns expect."""
    return strip_accents(normalized_text).replace("'", "")


def match_feature_patterns(text: str) -> list[bool]:
    """Return, for each feature pattern, whether it occurs in `text` outside quotations."""
    unquoted_text = _QUOTATION.sub("", text)
    return [bool(pattern.search(unquoted_text)) for pattern in _FEATURE_PATTERNS]


def has_complaint(text: str) -> bool:
    """Return whether `text` has wording that complains about a reply, outside quotations."""
    return any(match_feature_patterns(text)[: len(_COMPLAINT_ALTERNATIONS)])


def is_explicit_correction(text: str, reply: str) -> bool:
    """Return whether `text` starts by calling `reply` wrong or irrelevant, and is not the answer to a quiz."""
    return bool(_EXPLICIT_CORRECTION.match(text) and not _EXCLAMATION.match(text) and not _TRUE_OR_FALSE.search(reply))


def is_give_up_reply(reply: str) -> bool:
    """Return whether `reply` apologizes or reports a failure."""
    return bool(_GIVE_UP_PHRASE.search(reply))


def is_dependent_on_reply(normalized_text: str) -> bool:
    """Return whether a message needs the previous reply to be understood."""
    text = strip_accents(normalized_text)
    pasted_content = _PASTED_CONTENT.search(text)
    if _REPLY_REFERENCE.search(text[: pasted_content.start()] if pasted_content else text):
        return True
    opening = _OPENING_PHRASES.match(text)
    body = text[opening.end() :] if opening else text
    word_count = len(body.split())
    if pasted_content or word_count > _MAX_DEPENDENT_WORDS:
        return False
    if body.startswith(_CONJUNCTIONS):
        return word_count <= _MAX_FRAGMENT_WORDS or is_dependent_on_reply(body.partition(" ")[2])
    if _ELLIPTICAL_REQUEST.match(body):
        return True
    return bool(_UNRESOLVED_PRONOUN.match(body)) and not _NON_REFERENTIAL_PRONOUN.search(body[:_PRONOUN_CONTEXT_CHARS])
