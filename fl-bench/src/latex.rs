//! Any text as ASCII that pdflatex sets with no package, in any font encoding.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::text::plain;

/// From α to ω, and from Α to Ω. A letter that looks Latin has no command.
const GREEK: [&str; 2] = [
    r"\alpha \beta \gamma \delta \epsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi
    \rho \varsigma \sigma \tau \upsilon \phi \chi \psi \omega",
    r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma \Sigma T \Upsilon \Phi X
    \Psi \Omega",
];

/// Each word is a character, and then what stands for it in a formula.
const MATHS: &str = r"±\pm ∓\mp ×\times ÷\div −- ·\cdot ⋅\cdot ∗* ≤\leq ≥\geq ≠\neq ≈\approx ∼\sim
    ≡\equiv ≪\ll ≫\gg ∝\propto ∞\infty →\rightarrow ←\leftarrow ↔\leftrightarrow ↑\uparrow
    ↓\downarrow ⇒\Rightarrow ∈\in ⊂\subset ∪\cup ∩\cap ∅\emptyset ∇\nabla ∂\partial √\surd ∑\Sigma
    ∏\Pi ∆\Delta ⊕\oplus ⊗\otimes ‖\| ℓ\ell µ\mu ϵ\epsilon ϕ\phi ϑ\vartheta °^\circ ′' ★\star
    ⋆\star •\bullet";

/// The same in text. After a row's `\\`, a bare `[` or `*` would be read as its argument.
const TEXT: &str = r#"&\& %\% $\$ #\# _\_ {\{ }\} [{[} *{*} \\textbackslash{} ~\textasciitilde{}
    ^\textasciicircum{} <\textless{} >\textgreater{} |\textbar{} `\textasciigrave{}
    "\texttt{\char34} †\dag{} ‡\ddag{} §\S{} –-- —--- …\ldots{} ‘{`} ’{'} “{``} ”{''} ß\ss{} æ\ae{}
    Æ\AE{} œ\oe{} Œ\OE{} ø\o{} Ø\O{} ł\l{} Ł\L{} ı\i{}"#;

/// Combining marks, with their accent in text and in a formula. Other marks are left off.
const ACCENTS: [(char, &str, &str); 13] = [
    ('\u{300}', "`", "grave"),
    ('\u{301}', "'", "acute"),
    ('\u{302}', "^", "hat"),
    ('\u{303}', "~", "tilde"),
    ('\u{304}', "=", "bar"),
    ('\u{306}', "u", "breve"),
    ('\u{307}', ".", "dot"),
    ('\u{308}', "\"", "ddot"),
    ('\u{30a}', "r", "mathring"),
    ('\u{30b}', "H", "ddot"),
    ('\u{30c}', "v", "check"),
    ('\u{323}', "d", ""),
    ('\u{327}', "c", ""),
];

const BELOW: [char; 2] = ['\u{323}', '\u{327}'];

/// A character as TeX has it.
enum Glyph {
    Text(String),
    Maths(String),
}

impl Glyph {
    fn of(c: char) -> Option<Self> {
        let find = |table: &'static str| table.split_whitespace().find_map(|it| it.strip_prefix(c));
        let greek = |case: usize, first: char| {
            let name = (GREEK[case].split_whitespace()).nth(c as usize - first as usize);
            name.map(|it| Self::Maths(it.into()))
        };
        let script = |sign| {
            let inner = String::from_iter(c.nfkd()).replace('−', "-");
            (inner.is_ascii()).then(|| Self::Maths(format!("{{}}{sign}{{{inner}}}")))
        };
        match c {
            _ if let Some(text) = find(TEXT) => Some(Self::Text(text.into())),
            _ if c.is_ascii() => Some(Self::Text(c.into())),
            'α'..='ω' => greek(0, 'α'),
            'Α'..='Ω' => greek(1, 'Α'),
            '¹' | '²' | '³' | '⁰'..='ⁿ' => script('^'),
            '₀'..='ₜ' | 'ᵢ'..='ᵥ' => script('_'),
            _ => find(MATHS).map(|it| Self::Maths(it.into())),
        }
    }

    fn with_mark(self, mark: char) -> Self {
        match (self, ACCENTS.iter().find(|it| it.0 == mark)) {
            (Self::Text(base), Some((_, accent, _))) => {
                let is_above = !BELOW.contains(&mark);
                let base = if base == "i" && is_above {
                    r"\i"
                } else {
                    &base
                };
                Self::Text(format!(r"\{accent}{{{base}}}"))
            }
            (Self::Maths(base), Some((.., accent))) if !accent.is_empty() => {
                Self::Maths(format!(r"\{accent}{{{base}}}"))
            }
            (glyph, _) => glyph,
        }
    }
}

/// The Latin letters that stand for `c`, if TeX has no glyph for it.
pub fn transliteration(c: char) -> Option<String> {
    let is_set = is_combining_mark(c) || c.nfd().next().and_then(Glyph::of).is_some();
    let spelt = || deunicode::deunicode_char(c).filter(|it| !it.contains("[?]"));
    (!is_set).then(|| spelt().map_or_else(|| format!("U+{:04X}", u32::from(c)), plain))
}

pub fn escape(text: &str) -> String {
    let spell = |c: char| transliteration(c).unwrap_or_else(|| c.into());
    let spelt = String::from_iter(plain(text).nfc().map(spell));
    let (mut chars, mut escaped) = (spelt.nfd().peekable(), String::new());
    while let Some(c) = chars.next() {
        let Some(mut glyph) = Glyph::of(c) else {
            continue;
        };
        let marks = std::iter::from_fn(|| chars.next_if(|&it| is_combining_mark(it)));
        let (below, above): (Vec<_>, Vec<_>) = marks.partition(|it| BELOW.contains(it));
        // TeX can put one accent above a letter, and then one below.
        for &mark in above.first().into_iter().chain(below.first()) {
            glyph = glyph.with_mark(mark);
        }
        match glyph {
            // Two hyphens would become a dash.
            Glyph::Text(text) if text == "-" && escaped.ends_with('-') => escaped += "{}-",
            Glyph::Text(text) => escaped += &text,
            Glyph::Maths(formula) => escaped += &format!("${formula}$"),
        }
    }
    escaped
}
