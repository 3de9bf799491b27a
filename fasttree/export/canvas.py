"""What the matplotlib pictures share."""

from __future__ import annotations

from typing import Any

from ..optional import need

# matplotlib's own font has no Chinese, Japanese or Korean. It takes each letter from the first font that has it.
_WIDE_FONTS = (
    "Noto Sans CJK",
    "Source Han Sans",
    "WenQuanYi",
    "PingFang",
    "Hiragino Sans",
    "Microsoft YaHei",
    "SimHei",
)


def axes_for(ax: Any, width: float, height: float) -> Any:
    """The given axes, or those of a new figure of that many inches."""
    return ax or need("matplotlib.pyplot", "plot").figure(figsize=(width, height), layout="constrained").add_subplot()


def as_plain_text() -> dict[str, Any]:
    """Text settings under which users' names show as they are, in any script."""
    installed = {font.name for font in need("matplotlib.font_manager", "plot").fontManager.ttflist}
    wide = sorted(name for name in installed if name.startswith(_WIDE_FONTS))
    return {
        "fontfamily": [*need("matplotlib", "plot").rcParams["font.family"], *wide[:2]],
        "parse_math": False,
        "usetex": False,
    }
