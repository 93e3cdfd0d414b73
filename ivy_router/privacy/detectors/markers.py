"""Labels a text by built-in marker phrases, and by the configured keywords, ids and paths."""

import re

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.privacy.detectors.decoding import decode_variants
from ivy_router.privacy.detectors.keyword_matcher import KeywordMatcher
from ivy_router.privacy.detectors.paths import DirectoryRules, normalize_paths
from ivy_router.privacy.detectors.patterns import PatternSet, build_alternation
from ivy_router.privacy.detectors.phrases import normalize_phrase
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.scans import Span

_RELATIVE = build_alternation("""
    wife husband partner spouse girlfriend boyfriend fiancee? son daughter kids? baby mother father mom mum dad
    sister brother grandmother grandfather grandma grandpa aunt uncle niece nephew friend ex colleague coworker""")
_FRENCH_RELATIVE = build_alternation("""
    femme mari epoux epouse conjointe? compagne compagnon copain copine fils fille bebe mere pere maman papa soeur
    frere grand-mere grand-pere tante oncle niece neveu amie? ex collegue""")
_QUALIFIER = build_alternation("""
    new old last latest recent current next own chronic severe monthly annual yearly net gross upcoming former
    little younger older eldest best teenage late""")
_MY = rf"(?:my|our) (?:{_QUALIFIER} )?(?:(?:{_RELATIVE}|child)'?s (?:{_QUALIFIER} )?)?"
_FRENCH_MY = r"(?:mon|ma|mes|notre|nos) (?:(?:nouveau|nouvel(?:le)?|derniere?s?|prochaine?|ancien(?:ne)?) )?"
_ADVERB = r"(?:(?:just|recently|also|been|now|still|currently|finally|already|really|very|so) )*"
_I_AM = (
    r"(?:i(?:'?m| am| was| got|'?ve been| have been| just got)"
    rf"|my {_RELATIVE}(?:'s| is| was| got| has been)) {_ADVERB}"
)
_I_HAVE = (
    r"(?:i(?:'ve got| have| had| suffer from| live with| struggle with)"
    rf"|my {_RELATIVE} (?:has|had|suffers from)) {_ADVERB}"
)
_FRENCH_I_AM = (
    rf"(?:je suis|j'suis|j'etais|j'ai ete|(?:mon|ma) {_FRENCH_RELATIVE} (?:est|etait|a ete)) "
    rf"(?:(?:tres|encore|aussi|toujours) )?"
)
_FRENCH_I_HAVE = (
    rf"(?:j'? ?ai(?: eu| fait)?|je fais|je souffre|(?:mon|ma) {_FRENCH_RELATIVE} (?:a|a eu|a fait|fait|souffre)) "
)
_FRENCH_ARTICLE = r"(?:une? |d'une? |de la |de l'|du |des |de |d'|le |la |l')?"

_ILLNESS = build_alternation(r"""
    (?:(?:breast|lung|prostate|skin|colon|ovarian|pancreatic|stage~\w+)~)?cancer (?:brain~)?tumou?r leuka?emia lymphoma
    (?:type~\w+~)?diabetes hiv herpes chlamydia hepatitis epilepsy asthma multiple~sclerosis crohn'?s lupus
    endometriosis parkinson'?s alzheimer'?s dementia miscarriage abortion heart~attack high~blood~pressure
    erectile~dysfunction""")
_MENTAL_ILLNESS = build_alternation("""
    depression anxiety ptsd adhd ocd autism bipolar schizophrenia anorexia bulimia eating~disorder panic~attacks?
    suicidal~thoughts alcoholism (?:drinking|gambling|drug)~(?:problem|addiction)""")
_FRENCH_ILLNESS = build_alternation("""
    cancer tumeur leucemie diabete vih sida herpes hepatite epilepsie asthme sclerose~en~plaques endometriose
    maladie~(?:chronique|de~\\w+) alzheimer parkinson fausse~couche ivg avortement avc infarctus hypertension""")
_FRENCH_MENTAL_ILLNESS = build_alternation("""
    depression anxiete tdah autisme bipolarite troubles?~bipolaires? schizophrenie anorexie boulimie burn-?~?out
    crises?~(?:d'angoisse|de~panique) (?:idees|pensees)~(?:suicidaires|noires) alcoolisme tentative~de~suicide""")
# Medicines that disclose a condition. The topic detector cannot learn every name.
_MEDICINE = build_alternation(r"""
    biktarvy truvada descovy dovato triumeq genvoya valtrex valac[iy]clovir insuline? metformine? ozempic wegovy
    mounjaro levothyrox(?:ine)? synthroid warfarine? eliquis xarelto \w+statine? lisinopril ramipril amlodipine
    bisoprolol metoprolol humira methotrexate prednisol?o?ne tacrolimus tamoxifene? letrozole keppra lamictal
    lamotrigine depakine depakote gabapentine? lyrica pregabaline? ventoline? accutane curacne viagra cialis
    finasteride clomid o?estradiol sertraline zoloft prozac fluoxetine lexapro seroplex (?:es)?citalopram paroxetine
    deroxat effexor venlafaxine duloxetine cymbalta wellbutrin bupropion mirtazapine abilify aripiprazole seroquel
    quetiapine olanzapine risperdal risperidone clozapine teralithe xanax valium lexomil temesta seresta klonopin
    \w+azepam alprazolam zolpidem zopiclone stilnox adderall ritaline? vyvanse concerta methadone suboxone subutex
    naltrexone antabuse oxycodone tramadol""")
_FRENCH_OF_MY_RELATIVE = rf" de (?:mon|ma) {_FRENCH_RELATIVE}"

_BUILT_IN_MARKERS: dict[LabelRule, list[str]] = {
    LabelRule.MARKER_HEALTH: [
        _MY + build_alternation("""
            oncologist cardiologist gyn(?:a?ecologist|o) neurologist urologist dermatologist endocrinologist surgeon
            midwife chemo(?:therapy)? biopsy mammogram colonoscopy mri blood~(?:tests?|work|results) medications? meds
            pregnancy ivf medical~(?:records?|history|results|condition)
            (?:doctor|gp)~(?:said|says|told|prescribed|thinks|wants|put)"""),
        _MY + _ILLNESS,
        rf"(?:{_MY}|{_I_AM}(?:on|taking) |i take "
        rf"|{_FRENCH_MY}|{_FRENCH_I_AM}sous |je prends {_FRENCH_ARTICLE}){_MEDICINE}",
        rf"{_I_HAVE}(?:an? )?{_ILLNESS}",
        _I_AM + build_alternation(r"""
            diagnosed (?:\w+~(?:weeks|months)~)?pregnant diabetic epileptic hiv[~-]positive hospitali[sz]ed prescribed
            in~remission on~(?:chemo\w*|dialysis|insulin|sick~leave)"""),
        rf"(?:i|my {_RELATIVE}) (?:tested positive for|start(?:s|ed)? chemo\w*|miscarried)",
        _FRENCH_MY + build_alternation("""
            oncologue cancerologue cardiologue gyneco(?:logue)? neurologue urologue dermato(?:logue)? chirurgien(?:ne)?
            sage-femme medecin~(?:traitant|m'a|dit|pense|veut) chimio(?:therapie)? biopsie mammographie irm
            prise~de~sang analyses~(?:de~sang|sanguines) medicaments? grossesse fiv dossier~medical
            arret~(?:maladie|de~travail)"""),
        _FRENCH_MY + _FRENCH_ILLNESS,
        _FRENCH_I_HAVE + _FRENCH_ARTICLE + _FRENCH_ILLNESS,
        _FRENCH_ILLNESS + _FRENCH_OF_MY_RELATIVE,
        _FRENCH_I_AM + build_alternation("""
            enceinte diabetique epileptique seropositi(?:f|ve) diagnostiquee? hospitalisee? en~arret~maladie"""),
        r"m'a (?:diagnostique|prescrit)e?",
    ],
    LabelRule.MARKER_MENTAL_HEALTH: [
        _MY + build_alternation("""
            therapist psychiatrist psychologist antidepressants? therapy~sessions? mental~(?:health|illness) rehab"""),
        _MY + _MENTAL_ILLNESS,
        rf"{_I_HAVE}(?:an? )?(?:severe |chronic )?{_MENTAL_ILLNESS}",
        _I_AM + build_alternation("""
            suicidal bipolar autistic clinically~depressed an~alcoholic in~(?:therapy|rehab) on~antidepressants"""),
        r"i (?:want|tried|am going|plan) to (?:kill myself|end my life)|i(?:'ve| have)? (?:been )?self[ -]harm\w*",
        _FRENCH_MY + build_alternation("""
            psy psychiatre psychologue therapeute psychotherapie antidepresseurs? anxiolytiques? sante~mentale"""),
        _FRENCH_MY + _FRENCH_MENTAL_ILLNESS,
        _FRENCH_I_HAVE + _FRENCH_ARTICLE + _FRENCH_MENTAL_ILLNESS,
        _FRENCH_MENTAL_ILLNESS + _FRENCH_OF_MY_RELATIVE,
        _FRENCH_I_AM + build_alternation("""
            suicidaire bipolaire autiste depressi(?:f|ve) alcoolique en~depression sous~antidepresseurs?"""),
        r"me suicider|mettre fin a mes jours",
    ],
    LabelRule.MARKER_MONEY: [
        _MY + build_alternation(r"""
            salary pay~?(?:check|slip|stub)s? mortgage debts overdraft bank~(?:balance|statements?) tax~returns?
            net~worth credit~(?:score|card~debt) student~loans? life~savings bankruptcy inheritance~from take-home~pay
            401\(?k"""),
        _I_AM + build_alternation("in~debt overdrawn bankrupt behind~on~(?:my~|the~)?(?:rent|mortgage) being~evicted"),
        r"i (?:earn|make) [$€£]?\d[\d,.]*k? ?(?:euros |dollars )?(?:a|per) (?:year|month)"
        r"|i owe (?:the irs|hmrc|the bank)",
        _FRENCH_MY + build_alternation("""
            salaire (?:fiches?|bulletins?)~de~(?:paie|paye|salaire) dettes decouvert impots avis~d'imposition
            declaration~(?:d'impots?|de~revenus) releves?~(?:bancaires?|de~compte) (?:pret|credit)~immobilier"""),
        _FRENCH_I_AM + build_alternation("a~decouvert surendettee? endettee? interdite?~bancaire au~rsa"),
        r"je (?:gagne|touche) \d[\d ,.]*k? ?(?:€|euros?)? ?(?:nets? |bruts? )?par (?:mois|an)",
        "salaire" + _FRENCH_OF_MY_RELATIVE,
    ],
    LabelRule.MARKER_INTIMATE: [
        _MY + build_alternation("sex~life libido sexual~orientation sexuality virginity mistress"),
        _I_AM + build_alternation("""
            gay lesbian bisexual transgender having~an~affair cheating~on raped sexually~(?:assaulted|abused)"""),
        rf"(?:cheated|cheating) on (?:me|my {_RELATIVE})|my {_RELATIVE} (?:hits|beats|abuses|abused) me",
        _FRENCH_MY + build_alternation("vie~sexuelle libido orientation~sexuelle sexualite amante?"),
        _FRENCH_I_AM + build_alternation("gay lesbienne homosexuel(?:le)? bisexuel(?:le)? transgenre violee?"),
        rf"(?:mon|ma) {_FRENCH_RELATIVE} me (?:trompe|frappe)|(?:je trompe|j'ai trompe) (?:mon|ma) {_FRENCH_RELATIVE}",
    ],
    LabelRule.MARKER_LEGAL: [
        _MY + build_alternation("""
            divorce criminal~record (?:parole|probation)~officer custody~(?:hearing|battle|case) court~(?:date|hearing)
            dui asylum~(?:claim|case|application) immigration~status
            (?:lawyer|attorney|solicitor)~(?:said|says|told|thinks)"""),
        _I_AM + build_alternation("""
            arrested convicted being~sued on~parole getting~(?:a~)?divorced? an~undocumented~immigrant"""),
        _FRENCH_MY + build_alternation("""
            divorce casier~judiciaire garde~a~vue titre~de~sejour demande~d'asile avocate?~(?:m'a|dit|pense)"""),
        _FRENCH_I_AM + build_alternation("en~instance~de~divorce en~garde~a~vue mise?~en~examen sans[~-]papiers"),
    ],
    LabelRule.MARKER_WORK: [
        _I_AM + build_alternation("""
            (?:being~|getting~)?(?:fired|laid~off|sacked) made~redundant (?:being~)?(?:harassed|bullied)~at~work"""),
        _MY + build_alternation("severance disciplinary~hearing"),
        _FRENCH_MY + build_alternation("licenciement rupture~conventionnelle"),
        rf"j'ai ete licenciee?|{_FRENCH_I_AM}harcelee?",
    ],
    LabelRule.MARKER_ADULT: [
        build_alternation("""
            pornhub xvideos xhamster youporn nhentai e621 rule~?34~(?:art|of|images?|pics?) blowjobs? handjobs?
            cumshots? gangbangs? sexting~with send~(?:me~)?nudes my~nudes mes~nudes"""),
        build_alternation("porno? pornographic hentai nsfw erotic xxx nude sexually~explicit")
        + " " + build_alternation("""
            videos? pics? pictures? photos? images? movies? clips? story stories scenes? fanfic(?:tion)? role-?~?play
            art(?:work)? manga doujin(?:shi)? collection selfies?"""),
        r"(?:watch|watching|watched|download|write|find|show me|my) (?:some |me )?(?:porn|hentai|erotica|smut)",
        r"(?:explicit|graphic) sex(?:ual)? (?:scenes?|story|stories|role-? ?play)",
        build_alternation("videos? photos? images? films? histoires? recits? scenes? nouvelle")
        + " " + build_alternation("pornos? pornographiques? erotiques? hentai nsfw de~cul sexuellement~explicites?"),
        r"(?:du|mon) (?:porno|hentai)|(?:je me|i) masturb\w+",
    ],
}  # fmt: skip

# After a marker, these nouns make it the name of a project or of a fiction: "my therapist character".
_TECHNICAL_NOUN = build_alternation("""
    characters? persona npc bots? chatbot apps? application api class(?:es)? classifi\\w+ models? datasets? data~set
    tables? columns? fields? variables? functions? scripts? modules? components? calculators? calculations? trackers?
    project research study paper essay article thesis presentation lecture detect\\w+ predict\\w+ filter\\w* moderation
    segmentation simulat\\w+ parser service website startup dashboard schema game novel awareness charity up
    techniques?""")

_TECHNICAL_SUFFIX = re.compile(rf"[ -]{_TECHNICAL_NOUN}\b|[_(]|\.\w")


class MarkerDetector:
    """Label text with the built-in markers and with `config`, which can only raise a label."""

    def __init__(self, config: PrivacyConfig) -> None:
        self._built_in_markers = PatternSet(
            (_build_marker_label(rule), rf"(?:\b|\\[nrt]|_)(?:{'|'.join(patterns)})\b")
            for rule, patterns in _BUILT_IN_MARKERS.items()
        )
        labels_by_keyword = (
            dict.fromkeys(config.keywords, Label(Level.PRIVATE, LabelRule.OWNER_KEYWORD))
            | dict.fromkeys(config.sealed_keywords, Label(Level.SEALED, LabelRule.OWNER_KEYWORD))
            | dict.fromkeys(config.blocked_ids, Label(Level.SEALED, LabelRule.OWNER_BLOCKED_ID))
        )
        self._keywords = KeywordMatcher(labels_by_keyword.items())
        self._max_keyword_level = get_highest_label(*labels_by_keyword.values()).level
        self._directory_rules = DirectoryRules(config)

    def label_text(self, text: str) -> Label:
        """Return the highest label among the keywords, markers and private paths in `text`."""
        normalized_text = normalize_phrase(text)
        labels = [self.label_keywords(text)]
        for label, match in self._built_in_markers.find_matches(normalized_text):
            if not _TECHNICAL_SUFFIX.match(match.after):
                labels.append(label)
        if _has_path_character(normalized_text):
            labels.append(self._directory_rules.label_paths(normalize_paths(normalized_text), bare_names=False))
        labels.append(self._directory_rules.label_encoded_paths(text, bare_names=False))
        return get_highest_label(*labels)

    def label_keywords(self, text: str) -> Label:
        """Return the highest label among the configured keywords and ids in `text`."""
        if not self._keywords:
            return PUBLIC
        label = PUBLIC
        for variant in decode_variants(text):
            for match in self._keywords.find_matches(variant):
                label = get_highest_label(label, match.tag)
                if label.level is self._max_keyword_level:
                    return label
        return label

    def find_keyword_spans(self, text: str) -> list[Span]:
        """Return the span in `text` and the label of each configured keyword and id."""
        if not self._keywords:
            return []
        return [
            (*variant.get_source_span(match.start, match.end), match.tag)
            for variant in decode_variants(text)
            for match in self._keywords.find_matches(variant)
        ]


def _build_marker_label(rule: LabelRule) -> Label:
    return Label(Level.SEALED if rule is LabelRule.MARKER_ADULT else Level.PRIVATE, rule)


def _has_path_character(text: str) -> bool:
    return "/" in text or "\\" in text or "." in text or "%" in text
