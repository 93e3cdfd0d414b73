"""Spellings of workspace marks, and the layouts that they appear in."""

EVIDENT_PRIVATE = [
    *("<!-- private -->", "<!--PRIVATE-->", "<!-- Private! -->", "<!-- private: do not share -->"),
    *("<!-- keep private -->", "<!-- this is very private -->", "<!-- medical, so: private -->"),
    *("<!-- private because of the landlord -->", "<!-- private (ask first) -->", "<!-- visibility: private -->"),
    *("<!-- confidential -->", "<!-- top secret -->", "<!-- do not share -->", "<!-- don’t send to the cloud -->"),
    *("<!-- local only -->", "<!-- local-only -->", "<!-- stay local -->", "<!-- not public -->", "<!-- no cloud -->"),
    *("<!-- privé -->", "<!-- PRIVÉE -->", "<!-- confidentiel -->", "<!-- ne pas partager -->", "<!-- 🔒 -->"),
    *(
        "<!— private —>",
        "<!– private →",
        "<!—private—>",
        "← private →",
        "<!-- private —>",
        "<!--\u00a0private\u00a0-->",
    ),
    *("<!- private ->", "<-- private -->", "<!--- private --->", "<! private >", "< !-- private -- >"),
    *("<!-- private >", "<--! private -->", "!-- private -->", "<!-- **private** -->", "<!-- #private -->"),
    *(r"\<!-- private --\>", r"<\!-- private \-\->", "&lt;!-- private --&gt;", "&#60;!-- priv&eacute; --&#62;"),
    *("%% private %%", "%%private%%", "%%\nprivate\n%%", "<!--\nprivate\n-->", "<!-- private:\n\n  ask first\n-->"),
    *("<!-- observed: 2026-01-01 | private -->", "<!-- public --> <!-- private -->", "[//]: # (private)"),
]
# Marks in a workspace file. Elsewhere they are too common to mean anything.
WORKSPACE_ONLY_PRIVATE = [
    *("<!-- personal -->", "<!-- sensitive -->", "<!-- internal only -->", "{/* private */}", "{# private #}"),
    *("[private]", "(confidential)", "#private", "private -->"),
]
EVIDENT_SEALED = [
    *("<!-- sealed -->", "<!-- sealed, never share -->", "<!-- private and sealed -->", "<!— SEALED —>"),
    *("<!-- scellé -->", "%% sealed %%", "<!-- do not share: sealed -->", "&lt;!-- sealed --&gt;"),
]
UNCLEAR_PRIVATE = [
    *("<!-- privte -->", "<!-- prviate -->", "<!-- keep privat -->", "<!-- confidental -->", "<!-- secert -->"),
    *("<!-- private", "<!— private", "%% private", "<!-- not private -->", "<!-- private: false -->"),
    *("<!-- maybe make this private later -->", "<!-- public? -->", "<!-- pubilc -->", "<!— public —>"),
    *("<!-- public if she agrees -->", "<!-- public", "%% public %%"),
]
UNCLEAR_SEALED = ["<!-- seald -->", "<!-- saeled, never share -->", "<!-- private, seeled -->", "<!-- sealed"]
ORDINARY_TEXT = [
    *("<!-- TODO: document the private API -->", "<!-- markdownlint-disable MD013 -->", "<!-- prettier-ignore -->"),
    *("<!-- private methods -->", "<!-- toc -->", "<!-- scaled to half size -->", "<!-- project: house -->"),
    *("<!-- pragma: allowlist secret -->", "<!-- names are case-sensitive -->", "<!-- run the local build -->"),
    *("<!-- Do not edit: generated -->", "%% a draft %%", "`<!-- private -->`", "in a private method"),
    *("[private](https://example.com)", "x <- private", "100%% done", "<!-- provide a summary -->", "(optional)"),
]

# `{}` is the mark. It must cover each `covered` word and no `visible` word.
LAYOUTS = {
    "item": "- visible\n- covered {}\n- visible",
    "wrapped item": "- visible\n- First covered line.\n  A covered line. {}\n  - covered\n    - covered\n- visible",
    "unindented wrap": "1. First covered line,\nThen a covered one {}\n2. visible",
    "first line of an item": "- First covered line. {}\n  Second covered line.\n\n  A covered paragraph.\n- visible",
    "second paragraph of an item": "- First covered line.\n\n  A covered paragraph. {}\n- visible",
    "child": "- visible\n\t- covered {}\n\t\t- covered\n\t- visible",
    "paragraph": "A visible one.\n\nFirst covered line.\nSecond covered line. {}\n\nA visible one.",
    "quotation": "> First covered line.\n> Second covered line. {}\n\nA visible one.",
    "introduction": "The covered list: {}\n\n- covered\n- covered\n\nA visible one.",
    "heading": "## A\nvisible\n## The covered part {}\ncovered\n### B\ncovered\n## C\nvisible",
    "below a heading": "## A\n{}\ncovered\n\ncovered\n## C\nvisible",
    "above an item": "- visible\n\n{}\n- First covered line.\n  Second covered line.\n- visible",
    "above a comment": "- visible\n\n{}\n<!-- prettier-ignore -->\n- covered\n- visible",
    "below an item": "- visible\n- First covered line.\n  Second covered line.\n{}\n\n",
    "last line": "A visible one.\n\nA covered one.\n\n{}",
    "table row": "| visible | b |\n|---|---|\n| covered | covered | {}\n| visible | b |",
    "above a table": "A visible one.\n\n{}\n| covered | b |\n|---|---|\n| covered | b |\n| covered | b |\n\nvisible",
    "above a code block": "A visible one.\n\n{}\n```\ncovered\n\ncovered\n```\nA visible one.",
}
DOCUMENTS = {
    "table cell": "| a | b |\n|---|---|\n| covered <!-- private --> | covered |\n| visible | b |",
    "underline": "A covered title\n--- <!-- private -->\n\ncovered\n\n## B\nvisible",
    "range": "visible\n\n<!-- private start -->\ncovered\n\n## A\ncovered\n<!-- private end -->\nA visible one.",
    "closing mark": "visible\n\n<!-- private -->\n- covered\n- covered\n\ncovered\n<!-- /private -->\n- visible",
    "element": "visible\n\n<private>\n- covered\n- covered\n</private>\n\nvisible",
    "usage placeholder": "- A covered flag: --key <secret>\n- visible",
    "open range": "visible\n\n<!-- everything below is private -->\n- covered\n\n## A\ncovered",
    "whole file": "# A\ncovered\n\n<!-- this file is private -->\n\n# B\ncovered <!-- public -->",
    "front matter flag": "---\ntitle: covered\nprivate: true\n---\n# A\ncovered\n# B\ncovered",
    "front matter level": '---\nvisibility: "Private"\n---\n# A\ncovered',
    "front matter tag": "---\ntags:\n  - house\n  - private\n---\n# A\ncovered",
    "front matter comment": "---\n<!-- private -->\nname: a\n---\n# A\ncovered",
    "public front matter": "---\nprivate: false\ndescription: Lists private keys.\ntags: [public]\n---\nvisible",
    "note inside a mark": "visible\n\n<!-- private\n# covered\ncovered\n-->\n- covered\n- visible",
    "unclosed before a comment": "- covered <!-- private\n- visible\n- visible <!-- a note -->",
}
