"""How figures look: colour-blind-safe and sized for a paper, wherever the user's Matplotlib settings are silent."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

FONT_SIZE = 8.5
MARKERS = ("o", "s", "^", "D", "v", "P", "X")  # they repeat what colours say
_OKABE_ITO = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
_DEFAULTS: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "axes.titlesize": "medium",
    "axes.prop_cycle": f"cycler(color={list(_OKABE_ITO)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": "small",
    "legend.frameon": False,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "image.cmap": "cividis",
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}
_TEXT_STAYS_TEXT: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
_LAID_OUT_HERE: dict[Any, Any] = {"figure.autolayout": False, "figure.constrained_layout.use": False}
_HAS_GREEK = "DejaVu Sans"  # ships with Matplotlib


@contextmanager
def styled() -> Iterator[None]:
    import matplotlib as mpl

    unset = {key: value for key, value in _DEFAULTS.items() if mpl.rcParams[key] == mpl.rcParamsDefault[key]}
    fonts: dict[Any, Any] = {"font.family": [*mpl.rcParams["font.family"], _HAS_GREEK]}
    with mpl.rc_context(unset | _TEXT_STAYS_TEXT | _LAID_OUT_HERE | fonts), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def ink() -> Any:
    """The colour of text, which a dark style changes."""
    import matplotlib as mpl

    return mpl.rcParams["text.color"]


def colours() -> list[Any]:
    import matplotlib as mpl

    return mpl.rcParams["axes.prop_cycle"].by_key().get("color") or [ink()]


def series_style(index: int) -> dict[str, Any]:
    palette = colours()
    return {"color": palette[index % len(palette)], "marker": MARKERS[index % len(MARKERS)]}


def legible(names: Iterable[str], most: int = 22) -> list[str]:
    """Users' names, short enough to draw. Call it before making axes, since it may add fonts to the style.

    A letter that no installed font has becomes its code point, so that two such names still differ.
    """
    import matplotlib as mpl
    from matplotlib import font_manager

    names = [" ".join(name.split()) for name in names]
    missing = {ord(letter) for name in names for letter in name if not letter.isascii()}
    regular = (font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400))
    # "Last Resort" claims every letter, and draws a box for each.
    fonts = {font.name: font.fname for font in regular if "Last Resort" not in font.name}
    for family in sorted(fonts, key=lambda family: (family not in mpl.rcParams["font.family"], family)):
        with suppress(OSError, RuntimeError):  # a font that is gone, or that has only bitmaps
            if found := missing and missing & font_manager.get_font(fonts[family]).get_charmap().keys():
                missing = missing - found
                mpl.rcParams["font.family"] = list(dict.fromkeys([*mpl.rcParams["font.family"], family]))
    spelled = (name.translate({code: f"<U+{code:04X}>" for code in missing}) for name in names)
    # Long names tend to differ at their ends.
    return [name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}" for name in spelled]
