"""Which kind of control a ControlNet takes. Its weights do not say, so its config and its names have to."""

import logging
import re
from collections.abc import Sequence

from videocontrolnet.models.checkpoints import Checkpoint, Part, folder_part
from videocontrolnet.models.presets import family_of
from videocontrolnet.models.sources import Source, locate
from videocontrolnet.settings import CONTROL_KINDS, ModelSettings

KINDS = re.compile(
    "|".join(CONTROL_KINDS)
    + "|openpose|scribble|lineart|softedge|mlsd|inpaint|qr_?code"
    + r"|(?<![a-z])(?:pose|hed|seg|tile|shuffle|ip2p)(?![a-z])"
)

logger = logging.getLogger(__name__)


def controlnet_source(checkpoint: Checkpoint, kind: str) -> Source:
    """The checkpoint's own ControlNet if that is for this kind of control, and else its family's."""
    usual, own = family_of(checkpoint.unet.config).controlnets[kind], checkpoint.extras.get("controlnet")
    if own is None:
        return locate(usual, "--controlnet")
    kinds = CONTROL_KINDS if checkpoint.vocabulary else _kinds(folder_part(own))  # ours are trained on them all
    if kind in kinds:
        return own
    if kinds:
        logger.info("%s is for %s, so %s takes the %s control.", own.name, " and ".join(kinds), usual, kind)
        return locate(usual, "--controlnet")
    default = ModelSettings.control[0].kind
    remedy = f"give --control KIND --controlnet {own.name}"
    logger.warning(
        "%s does not say which control it takes, so it serves %s alone; for another, %s.", own.name, default, remedy
    )
    return own if kind == default else locate(usual, "--controlnet")


def warn_of_another_kind(controlnet: Part, kind: str) -> None:
    """One that the user chose is used all the same: a network for scribbles can follow edges."""
    if (kinds := _kinds(controlnet)) and kind not in kinds:
        remedy = f"add --control {kinds[0]}" if kinds[0] in CONTROL_KINDS else "give another --controlnet"
        name = controlnet.source.name
        logger.warning("%s is named for %s, but is given %s images; %s if that is wrong.", name, kinds[0], kind, remedy)


def _kinds(controlnet: Part) -> Sequence[str]:
    """All for a union network; else by the name that it was saved from, or by its own. Empty if none says."""
    if "num_control_type" in controlnet.config:
        return CONTROL_KINDS
    for path in (str(controlnet.config.get("_name_or_path", "")), controlnet.source.name):
        filler = r"controlnet|snapshots|[0-9a-f]{40}|checkpoint-\d+|"  # these stand between a name and its files
        names = [name for name in re.split(r"[/\\]", path.lower()) if not re.fullmatch(filler, name)]
        if names and (kinds := KINDS.findall(names[-1])):
            return list(dict.fromkeys(kinds))
    return ()
