"""Extract the English and French keywords by which a message is matched to units."""

import re

from ivy_router.ml.normalization import fold_text

WORD = re.compile(r"[^\W_]+")
STOP_WORDS = frozenset(
    """
    a about after again all also am an and any are as at be because been before being both but by can could did do
    does doing don done each few for from get give go going good got had has have having he hello her here hers hey hi
    him his how i if in into is it its just know let like ll make many may me might more most much must my need no nor
    not now of off ok okay on once one only or other our out over own please re s said same say see shall she should
    so some such t tell than thank thanks that the their them then there these they thing think this those through to
    too under until up us use used using ve very want was way we well were what when where which while who whom why
    will with would yes you your
    ai alors as au aussi autre aux avec avez avoir avons bien bonjour c ca ce cela ces cet cette chez comme comment d
    dans de des dis dit donc donne dont du elle elles en encore es est et etait ete etre faire fais fait faut il ils j
    je l la le les leur leurs lui m ma mais merci mes moi mon n ne nos notre nous oui ont ou par pas peu peut peux
    plait plus pour pourquoi qu quand que quel quelle quelles quels qui quoi sa salut sans se ses si son sont sous
    suis sur ta te tes toi ton tous tout toute tres tu un une veux vos votre vous y
    """.split()
)
_SUFFIX = re.compile(r"(?<=\w{3})(?:ing|ed|ies|es|(?<!s)s|e|y)$")
_MIN_WORD_LENGTH = 2
_MAX_WORD_LENGTH = 40


def extract_keywords(text: str) -> frozenset[str]:
    """Return the distinct stems of the words in `text`, excluding stop words."""
    words = set(WORD.findall(fold_text(text))) - STOP_WORDS
    return frozenset(_SUFFIX.sub("", word) for word in words if _MIN_WORD_LENGTH <= len(word) <= _MAX_WORD_LENGTH)
