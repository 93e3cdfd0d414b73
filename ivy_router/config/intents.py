"""The built-in intent phrases, in English and French. `routing.intents` extends them."""

from ivy_router.state.signals import Intent


def _split_phrases(text: str) -> tuple[str, ...]:
    return tuple(phrase.strip() for phrase in text.split(","))


BUILTIN_INTENTS: dict[Intent, tuple[str, ...]] = {
    "local": (),  # Matched by the grammar in routing/intents/stay_local.py.
    "cloud": _split_phrases(
        """ask the cloud, use the cloud model, use a cloud model, use the cloud for this, use the cloud to answer,
        please use the cloud, switch to the cloud, send this to the cloud, ask a cloud model, ask the big model,
        use the big model,
        use a bigger model, use a stronger model, ask a stronger model, use a smarter model, use your best model,
        use your strongest model, ask deepseek, ask gemini, ask chatgpt, ask gpt,
        demande au cloud, utilise le cloud, passe par le cloud, envoie ça au cloud, utilise le gros modèle,
        demande au gros modèle, utilise un modèle plus puissant, utilise ton meilleur modèle, demande à deepseek,
        demande à gemini, demande à chatgpt, demandez au cloud, demander au cloud, utiliser le cloud,
        passer par le cloud"""
    ),
    "claude": _split_phrases(
        """ask claude, use claude, have claude, let claude, get claude to, delegate to claude, delegate this to claude,
        send this to claude, hand this to claude, give this to claude, ask opus,
        demande à claude, utilise claude, passe par claude, délègue à claude, délègue ça à claude, confie à claude,
        confie ça à claude, envoie ça à claude, demande à opus, demandez à claude, demander à claude, utiliser claude"""
    ),
    "delegate": _split_phrases(
        """delegate this, delegate it, delegate that, delegate to, hand this off, hand it off, use a worker,
        ask a worker, délègue, sous-traite"""
    ),
    "search": _split_phrases(
        """search the web, search the internet, search online, search for, web search, look up, look it up,
        look this up, look online, google it, google this, check online, find online, latest news, in the news,
        news about, fact-check, fact check, cherche sur, cherche-moi, cherche les, cherche des, cherche le, cherche la,
        recherche sur, fais une recherche, regarde sur internet, regarde en ligne, vérifie sur, vérifie si,
        vérifie en ligne, sur internet, sur le web, actualité, actualités, dernières nouvelles"""
    ),
    "image_source": _split_phrases(
        """sauce, saucenao, source, artist, who drew, who painted this, who made this, who is the author,
        where is this from, where is it from, where is this picture from, where is this image from,
        where does this come from, where does this picture come from, where does this image come from,
        reverse search, reverse image, find the original, artiste, qui a dessiné, qui a fait ce dessin,
        qui est l'auteur, d'où vient, d'où sort, d'où ça vient, trouve l'original, recherche inversée"""
    ),
    "anime": _split_phrases(
        """which anime, what anime, which episode, what episode, name of this anime, name of the anime, trace.moe,
        quel anime, quel épisode, nom de cet anime, nom de l'anime"""
    ),
}
