"""The classes of the `symbols` model, and the source labels that are merged into each."""

from string import ascii_letters, ascii_lowercase, digits

# Clockwise from the positive x axis in steps of 45 degrees, with y pointing down.
ARROWS = "→↘↓↙←↖↑↗"

# Each label's LaTeX commands. A normalized sketch has no size or baseline, so commands that differ
# only in those share a class. Signs with the shape of a Latin letter, such as \nu, are omitted.
_LATEX_COMMANDS = {
    "→": r"\rightarrow \longrightarrow \shortrightarrow \textrightarrow \MVRightarrow"
    r" \rightarrowtriangle",
    "↘": r"\searrow",
    "↓": r"\downarrow \shortdownarrow \textdownarrow",
    "↙": r"\swarrow",
    "←": r"\leftarrow \longleftarrow \shortleftarrow \textleftarrow \leftarrowtriangle",
    "↖": r"\nwarrow",
    "↑": r"\uparrow \shortuparrow \textuparrow",
    "↗": r"\nearrow",
    "↔": r"\leftrightarrow \longleftrightarrow",
    "⇒": r"\Rightarrow \Longrightarrow",
    "⇔": r"\Leftrightarrow \Longleftrightarrow",
    "✓": r"\checkmark \checked",
    "×": r"\times \texttimes",
    "♡": r"\heartsuit \Heart",
    "☆": r"\bigstar \star",
    "□": r"\square",
    "α": r"\alpha \upalpha",
    "β": r"\beta \upbeta \textbeta",
    "γ": r"\gamma \upgamma",
    "δ": r"\delta \updelta",
    "ε": r"\varepsilon \upvarepsilon \textepsilon",
    "ζ": r"\zeta \upzeta",
    "η": r"\eta \upeta",
    "θ": r"\theta \uptheta \texttheta \Theta \Uptheta \vartheta \upvartheta",
    "λ": r"\lambda \uplambda \textlambda",
    "μ": r"\mu \upmu",
    "ξ": r"\xi \upxi",
    "π": r"\pi \uppi",
    "ρ": r"\rho \uprho \varrho \upvarrho",
    "σ": r"\sigma \upsigma",
    "τ": r"\tau \uptau",
    "φ": r"\phi \upphi \textphi \varphi \upvarphi \Phi \Upphi",
    "χ": r"\chi \upchi \textchi",
    "ψ": r"\psi \uppsi \Psi \Uppsi",
    "ω": r"\omega \upomega \textomega",
    "Γ": r"\Gamma \Upgamma",
    "Δ": r"\Delta \Updelta \triangle \bigtriangleup \vartriangle",
    "Λ": r"\Lambda \Uplambda \wedge \bigwedge",
    "Ξ": r"\Xi \Upxi",
    "Π": r"\Pi \Uppi \prod",
    "Σ": r"\Sigma \Upsigma \sum",
    "Ω": r"\Omega \Upomega \ohm",
    "+": "",
    "-": r"\-- \--- \textendash \textemdash \textminus",
    "=": r"\textdblhyphen",
    "±": r"\pm \textpm",
    "÷": r"\div \textdiv",
    "/": r"\diagup \textfractionsolidus",
    "\\": r"\backslash \textbackslash \setminus \diagdown",
    "*": r"\ast \textasteriskcentered",
    "<": r"\textless",
    ">": r"\textgreater",
    "≤": r"\leq \leqslant",
    "≥": r"\geq \geqslant",
    "≠": r"\neq",
    "≈": r"\approx \thickapprox",
    "≡": r"\equiv",
    "~": r"\sim \thicksim \textasciitilde \texttildelow",
    "∞": r"\infty",
    "√": r"\sqrt{}",
    "∫": r"\int",
    "∂": r"\partial",
    "∇": r"\nabla \triangledown \bigtriangledown",
    "∈": r"\in",
    "∉": r"\notin",
    "⊂": r"\subset",
    "⊃": r"\supset",
    "⊆": r"\subseteq",
    "∩": r"\cap \bigcap",
    "∅": r"\emptyset \varnothing \diameter",
    "∀": r"\forall",
    "∃": r"\exists",
    "¬": r"\neg \textlnot",
    "⊥": r"\perp \bot",
    "∠": r"\angle",
    "⊕": r"\oplus \bigoplus",
    "⊗": r"\otimes \bigotimes",
    "(": "",
    ")": "",
    "[": "",
    "]": "",
    "{": r"\{ \textbraceleft",
    "}": r"\} \textbraceright",
    "?": "",
    "!": "",
    "%": r"\%",
    "#": r"\#",
    "&": r"\& \with",
    "@": r"\MVAt",
    "$": r"\$ \textdollar \mathdollar",
    "€": r"\EUR \EURtm \texteuro",
    "£": r"\pounds \textsterling",
}
LABELS = (*digits, *ascii_letters, *_LATEX_COMMANDS)

_OMNIGLOT_ALPHABETS = {"Latin": ascii_lowercase, "Greek": "αβγδεζηθικλμνξοπρστυφχψω"}
_LABELS_BY_SOURCE_LABEL = (
    {label: label for label in LABELS}
    | {name: label for label, names in _LATEX_COMMANDS.items() for name in names.split()}
    | {
        f"{alphabet}/character{number:02}": letter
        for alphabet, letters in _OMNIGLOT_ALPHABETS.items()
        for number, letter in enumerate(letters, 1)
        if letter in LABELS
    }
)


def find_label(source_label: str) -> str | None:
    """Return the class of a character, LaTeX command or Omniglot label, or None if it has none."""
    return _LABELS_BY_SOURCE_LABEL.get(source_label)
