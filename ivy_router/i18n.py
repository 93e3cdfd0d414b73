"""The router's own messages, in English and French. They name rules and fixes, never request content."""

import re
from typing import Literal, NamedTuple, assert_never

Language = Literal["en", "fr"]

_ROUTER_PREFIX = "[ivy-router] "
_DETECTION_LENGTH_CHARACTERS = 600
_WORD_PATTERN = re.compile(r"\b[^\W\d_]+\b")  # Does not match the letters inside a key or an id.
_FRENCH_STOP_WORDS = frozenset(
    "je j tu il elle nous vous le la les un une des du de est suis et ou que qui quoi quel quelle pas ne mon ma mes "
    "ce cette ça ca c qu pour avec dans sur au aux bonjour bonsoir salut coucou merci oui comment pourquoi moi à "
    "peux fais où".split()
)
_ENGLISH_STOP_WORDS = frozenset(
    "i you he she we the an of is am are and or that who what which not my this it for with in to hello hi thanks "
    "yes how why please can do does".split()
)


class Translations(NamedTuple):
    """The format string of one message in each language."""

    english: str
    french: str

    def get_template(self, language: Language) -> str:
        """Return the format string for `language`."""
        match language:
            case "en":
                return self.english
            case "fr":
                return self.french
            case _:
                assert_never(language)


_MESSAGES: dict[str, Translations] = {
    # Refusals of a turn, notices about it, and refusals of calls to the client's tools.
    "kept_local": Translations(
        "I did not answer. This turn must stay on your machine (rule: {rule}), and no local model could take it: "
        "{failures}. {hint}",
        "Je n'ai pas répondu. Ce message doit rester sur votre machine (règle : {rule}) et aucun modèle local n'a pu "
        "le traiter : {failures}. {hint}",
    ),
    "no_model_answered": Translations(
        "I did not answer, because no model could: {failures}. {hint}",
        "Je n'ai pas répondu, car aucun modèle n'a pu le faire : {failures}. {hint}",
    ),
    "answer_cut": Translations(
        "The answer broke off: {failures}. No other model was asked to finish it. Send the message again.",
        "La réponse s'est interrompue : {failures}. Aucun autre modèle ne l'a terminée. Renvoyez le message.",
    ),
    "none_configured": Translations("none is configured", "aucun n'est configuré"),
    "hint": Translations(
        "Start the model's server, or run `ivy-router doctor` to see what is wrong.",
        "Démarrez le serveur du modèle, ou lancez `ivy-router doctor` pour voir ce qui ne va pas.",
    ),
    "hint.none_configured": Translations(
        "Add a local model under `models:` in the config.",
        "Ajoutez un modèle local sous `models:` dans la configuration.",
    ),
    # Hosts detect an overflow by these English phrases, and then compact the conversation.
    "hint.context_overflow": Translations(
        "The request exceeds the model's maximum context length (context_length_exceeded), and nothing was cut. "
        "Shorten the conversation, or raise `context_window`.",
        "La demande dépasse la fenêtre du modèle (maximum context length, context_length_exceeded) et rien n'a été "
        "coupé. Raccourcissez la conversation, ou augmentez `context_window`.",
    ),
    "hint.no_tools": Translations(
        "Add a model that can call tools, or set `tools: []` on this route.",
        "Ajoutez un modèle capable d'appeler des outils, ou mettez `tools: []` sur cette route.",
    ),
    "hint.no_images": Translations(
        "Add a local model that can read images.",
        "Ajoutez un modèle local capable de lire les images.",
    ),
    "hint.no_key": Translations(
        "Store the key with `ivy-router keys set NAME`.",
        "Enregistrez la clé avec `ivy-router keys set NOM`.",
    ),
    "hint.not_local": Translations(
        "That Ollama model relays to a remote host. Name one that runs on your machine.",
        "Ce modèle Ollama relaie vers un hôte distant. Indiquez-en un qui tourne sur votre machine.",
    ),
    "hint.daily_quota": Translations(
        "The provider's daily quota is spent. Wait for it to renew.",
        "Le quota quotidien du fournisseur est épuisé. Attendez qu'il se renouvelle.",
    ),
    "hint.unsupported_content": Translations(
        "Send that attachment in a form that the model takes, such as an image in a data URL.",
        "Envoyez cette pièce jointe sous une forme que le modèle accepte, comme une image dans une URL data.",
    ),
    "hint.unsupported_architecture": Translations(
        "The starter runs only models built like SmolLM2. Serve this one with Ollama.",
        "Le modèle de démarrage ne peut être que du type SmolLM2. Servez celui-ci avec Ollama.",
    ),
    "hint.starter_unavailable": Translations(
        "The starter model could not be downloaded or loaded. Check the connection to huggingface.co and the disk.",
        "Le modèle de démarrage n'a pu être téléchargé ou chargé. Vérifiez l'accès à huggingface.co et le disque.",
    ),
    "hint.rejected": Translations(
        "The model refused the request as it stands. Check its fields and tool schemas.",
        "Le modèle a refusé la demande telle quelle. Vérifiez ses champs et ses schémas d'outils.",
    ),
    "hint.budget_spent": Translations(
        "Wait for the budget to renew, or raise it under `budgets:`.",
        "Attendez que le budget se renouvelle, ou augmentez-le sous `budgets:`.",
    ),
    "notice.budget_spent": Translations(
        "The cloud budget is spent, so a local model is answering.",
        "Le budget cloud est épuisé : c'est un modèle local qui répond.",
    ),
    "notice.store_unreadable": Translations(
        "The router's store cannot be used, so nothing leaves and a local model is answering.",
        "Le registre du routeur est inutilisable : rien ne sort, et c'est un modèle local qui répond.",
    ),
    "notice.config_invalid": Translations(
        "The router's config is invalid, so nothing leaves and a local model is answering. "
        "`ivy-router check` names the line.",
        "La configuration du routeur est invalide : rien ne sort, et c'est un modèle local qui répond. "
        "`ivy-router check` indique la ligne.",
    ),
    "notice.config_changed": Translations(
        "The router's config changed during this turn, so a local model is answering. "
        "Send the message again to use the new config.",
        "La configuration du routeur a changé pendant ce tour : c'est un modèle local qui répond. "
        "Renvoyez le message pour utiliser la nouvelle configuration.",
    ),
    "notice.restart_required": Translations(
        "The router's store or hash key has changed, so nothing leaves and a local model is answering. "
        "Restart the router.",
        "Le registre ou la clé de hachage du routeur a changé : rien ne sort, et c'est un modèle local qui répond. "
        "Redémarrez le routeur.",
    ),
    "notice.labels_lost": Translations(
        "The router's store has lost privacy labels, so nothing leaves and a local model is answering. "
        "Run `ivy-router store recover`.",
        "Le registre du routeur a perdu des étiquettes de confidentialité : rien ne sort, et c'est un modèle local "
        "qui répond. Lancez `ivy-router store recover`.",
    ),
    "call_refused": Translations(
        "I did not run `{tool}` (rule: {rule}). {hint}",
        "Je n'ai pas lancé `{tool}` (règle : {rule}). {hint}",
    ),
    "call_hint": Translations(
        "It would have sent something private to an outside service. Ask in a new conversation, without personal "
        "details.",
        "Il aurait envoyé un élément privé à un service extérieur. Redemandez dans une nouvelle conversation, sans "
        "détail personnel.",
    ),
    "call_hint.config_invalid": Translations(
        "The router's config is invalid, so nothing leaves. `ivy-router check` names the line.",
        "La configuration du routeur est invalide : rien ne sort. `ivy-router check` indique la ligne.",
    ),
    "call_hint.config_changed": Translations(
        "The router's config changed during this turn. Send the message again.",
        "La configuration du routeur a changé pendant ce tour. Renvoyez le message.",
    ),
    "call_hint.restart_required": Translations(
        "The router's store or hash key has changed, so nothing leaves. Restart the router.",
        "Le registre ou la clé de hachage du routeur a changé : rien ne sort. Redémarrez le routeur.",
    ),
    "call_hint.placeholder": Translations(
        "It held a masked or withheld value that may not be put back there. Ask again, and say to stay local.",
        "Il contenait une valeur masquée ou retenue qui ne peut pas y être remise. Redemandez en disant de "
        "rester en local.",
    ),
    "call_hint.tool_not_allowed": Translations(
        "This route does not allow it. To allow it, list it in the route's `tools`.",
        "Cette route ne l'autorise pas. Pour l'autoriser, ajoutez-le aux `tools` de la route.",
    ),
    "call_hint.exec_not_allowed": Translations(
        "This route runs only one script from its `exec_commands`, with no shell syntax and no other option.",
        "Cette route ne lance qu'un script de ses `exec_commands`, sans syntaxe shell ni autre option.",
    ),
    # Errors of the router's own tools: what was not done, and why.
    "tool_error": Translations("{action} (rule: {rule}): {reason}.", "{action} (règle : {rule}) : {reason}."),
    "tool_action.delegate_work": Translations("I did not delegate this", "Je n'ai pas délégué cette tâche"),
    "tool_action.analyze_image": Translations("I did not analyse the image", "Je n'ai pas analysé l'image"),
    "tool_action.ivy_web_search": Translations("I did not search the web", "Je n'ai pas cherché sur le web"),
    "tool_action.image_search": Translations(
        "I could not look up where the image is from", "Je n'ai pas pu chercher la source de l'image"
    ),
    "tool_action.image_tags": Translations("I could not get its tags", "Je n'ai pas pu obtenir ses tags"),
    "tool_action.cloud_description": Translations("I used a local model", "J'ai utilisé un modèle local"),
    "tool_reason": Translations(
        "{service} failed. Try again later, or run `ivy-router doctor`",
        "{service} a échoué. Réessayez plus tard, ou lancez `ivy-router doctor`",
    ),
    "tool_reason.private": Translations(
        "this must stay on your machine. Ask in a new conversation, without personal details",
        "cela doit rester sur votre machine. Redemandez dans une nouvelle conversation, sans détail personnel",
    ),
    "tool_reason.sealed": Translations(
        "this is sealed, and goes to no worker and no service",
        "c'est scellé, et cela ne va à aucun modèle ni service",
    ),
    "tool_reason.asked_local": Translations("I was asked to stay local", "on m'a demandé de rester en local"),
    "tool_reason.closed": Translations(
        "the router's checks cannot run, so nothing leaves. Run `ivy-router doctor`",
        "les contrôles du routeur sont en panne, donc rien ne sort. Lancez `ivy-router doctor`",
    ),
    "tool_reason.config_invalid": Translations(
        "the router's config is invalid, so nothing leaves. `ivy-router check` names the line",
        "la configuration du routeur est invalide, donc rien ne sort. `ivy-router check` indique la ligne",
    ),
    "tool_reason.config_changed": Translations(
        "the router's config changed during this turn. Send the message again",
        "la configuration du routeur a changé pendant ce tour. Renvoyez le message",
    ),
    "tool_reason.restart_required": Translations(
        "the router's store or hash key has changed, so nothing leaves. Restart the router",
        "le registre ou la clé de hachage du routeur a changé, donc rien ne sort. Redémarrez le routeur",
    ),
    "tool_reason.placeholder": Translations(
        "the request relies on a masked or withheld value",
        "la demande repose sur une valeur masquée ou retenue",
    ),
    "tool_reason.bad_arguments": Translations("the call was malformed. {detail}", "l'appel était mal formé. {detail}"),
    "tool_reason.steps_spent": Translations(
        "this message has used all its tool steps (`budgets.tool_steps_per_turn`)",
        "ce message a épuisé ses appels d'outils (`budgets.tool_steps_per_turn`)",
    ),
    "tool_reason.budget_spent": Translations(
        "the budget is spent. Wait for it to renew, or raise it in the config",
        "le budget est épuisé. Attendez qu'il se renouvelle, ou augmentez-le dans la configuration",
    ),
    "tool_reason.rate_limited": Translations(
        "{service} is limiting requests. Try again later",
        "{service} limite les requêtes. Réessayez plus tard",
    ),
    "tool_reason.daily_quota": Translations(
        "the daily quota of {service} is spent. Try again tomorrow",
        "le quota du jour de {service} est épuisé. Réessayez demain",
    ),
    "tool_reason.no_key": Translations(
        "{service} needs a key. Store it with `ivy-router keys set {variable}`",
        "{service} demande une clé. Enregistrez-la avec `ivy-router keys set {variable}`",
    ),
    "tool_reason.bad_key": Translations(
        "{service} refused the key or the login. Check it, then try again",
        "{service} a refusé la clé ou la connexion. Vérifiez-la, puis réessayez",
    ),
    "tool_reason.no_json": Translations(
        "SearXNG refused. Add `json` to `search.formats` in its settings",
        "SearXNG a refusé. Ajoutez `json` à `search.formats` dans ses réglages",
    ),
    "tool_reason.timeout": Translations("{service} did not answer in time", "{service} n'a pas répondu à temps"),
    "tool_reason.blocked": Translations("{service} declined to answer", "{service} a refusé de répondre"),
    "tool_reason.not_configured": Translations(
        "{service} is not among `tools.analyze_image.services`",
        "{service} ne figure pas dans `tools.analyze_image.services`",
    ),
    "tool_reason.no_vision_model": Translations(
        "no local model can read images. Add one under `models:`",
        "aucun modèle local ne sait lire les images. Ajoutez-en un sous `models:`",
    ),
    "tool_reason.outside_folders": Translations(
        "the file is outside the allowed folders (`tools.analyze_image.folders`)",
        "le fichier est hors des dossiers autorisés (`tools.analyze_image.folders`)",
    ),
    "tool_reason.unreadable_file": Translations(
        "no readable file has that path", "aucun fichier lisible n'a ce chemin"
    ),
    "tool_reason.not_an_image": Translations(
        "the file is not a whole JPEG, PNG, GIF, WebP, AVIF, BMP or TIFF image",
        "le fichier n'est pas une image JPEG, PNG, GIF, WebP, AVIF, BMP ou TIFF complète",
    ),
    "tool_reason.image_too_large": Translations(
        "the image is over {limit}. Use a smaller copy",
        "l'image dépasse {limit}. Utilisez une copie plus petite",
    ),
    "tool_reason.unknown_worker": Translations(
        "no worker has that name. Choose from: {choices}",
        "aucun exécutant ne porte ce nom. Choisissez parmi : {choices}",
    ),
    "tool_reason.model_not_allowed": Translations(
        "that model is not allowed for {service}, and I put no other in its place. Choose from: {choices}",
        "ce modèle n'est pas autorisé pour {service}, et je ne l'ai pas remplacé. Choisissez parmi : {choices}",
    ),
    "tool_reason.owners_message": Translations(
        "your message itself never goes to an outside worker. The sub-task must be written afresh",
        "votre message lui-même ne part jamais chez un exécutant extérieur. La sous-tâche doit être reformulée",
    ),
    "tool_reason.loop": Translations("this task has been handed on already", "cette tâche a déjà été déléguée"),
    "tool_reason.too_deep": Translations(
        "the chain of workers is at its limit (`max_depth`)",
        "la chaîne de délégations a atteint sa limite (`max_depth`)",
    ),
    "tool_reason.no_program": Translations(
        "the Claude CLI could not be started. Install it, or set `bin`",
        "le programme Claude n'a pas pu être lancé. Installez-le, ou réglez `bin`",
    ),
    "tool_reason.flags_refused": Translations(
        "this Claude CLI lacks a safety flag, and I will not run it without. Update it",
        "il manque une option de sûreté à ce programme Claude, et je ne le lance pas sans elle. Mettez-le à jour",
    ),
    # Notes in the results of the router's own tools.
    "tool_note.sources": Translations("Sources:", "Sources :"),
    "tool_note.no_results": Translations(
        "The search ran, and found nothing.", "La recherche a eu lieu, et n'a rien trouvé."
    ),
    "tool_note.no_match": Translations("{service} found no close match.", "{service} n'a trouvé aucune image proche."),
    "tool_note.removed": Translations(
        "A secret or a personal detail was removed from the query.",
        "Un secret ou un détail personnel a été retiré de la requête.",
    ),
}


def detect_language(text: str) -> Language:
    """Return "fr" if the start of `text` has more French than English stop words, and otherwise "en"."""
    words = _WORD_PATTERN.findall(text[:_DETECTION_LENGTH_CHARACTERS].lower())
    french_count = sum(word in _FRENCH_STOP_WORDS for word in words)
    english_count = sum(word in _ENGLISH_STOP_WORDS for word in words)
    return "fr" if french_count > english_count else "en"


def format_message(key: str, language: Language, **format_args: str) -> str:
    """Return the message `key` in `language`, formatted with `format_args`.

    A dotted key with no entry falls back to its parent: `hint.timeout` gives `hint`.
    """
    while key not in _MESSAGES and "." in key:
        key = key.rpartition(".")[0]
    return _MESSAGES[key].get_template(language).format(**format_args)


def add_router_prefix(message: str) -> str:
    """Prefix `message`, to distinguish it from model output in the same reply."""
    return _ROUTER_PREFIX + message


def is_router_message(reply: str) -> bool:
    """Return whether the last line of `reply` was written by the router and not by a model."""
    return reply.rstrip().rpartition("\n")[2].startswith(_ROUTER_PREFIX)
