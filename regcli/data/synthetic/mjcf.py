"""Loading a MuJoCo scene, and adding the textures, lamps and distractors that domain randomization varies."""

import ctypes.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regcli.errors import SettingError, UserError, suggest

TEXTURES, TEXTURE_SIDE, DISTRACTORS, LAMPS = 24, 32, 6, 2
GL_FIX = "Install it with: sudo apt-get install libosmesa6 (and set MUJOCO_GL=osmesa, if it is set otherwise)"


@dataclass(frozen=True)
class Mjcf:
    """A scene file, with the body to locate and the camera that sees it."""

    file: str
    text: str  # for a cluster node that lacks the file
    body: str
    camera: str
    reach: float  # centimetres


def import_mujoco() -> Any:
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")
    os.environ.setdefault("LP_NUM_THREADS", "0")  # threads only slow the software renderer on images this small
    if os.environ.get("MUJOCO_GL") == "osmesa" and not ctypes.util.find_library("OSMesa"):
        raise UserError(f"MuJoCo needs a GL library to render. {GL_FIX}")
    try:
        import mujoco
    except ModuleNotFoundError:
        raise UserError('source: mujoco needs the sim extra. In regcli\'s folder, run: pip install ".[sim]"') from None
    except Exception as error:
        raise UserError(f"MuJoCo cannot load its GL library ({error}). {GL_FIX}") from None
    return mujoco


def compile_scene(scene: Mjcf, side: int | None = None) -> Any:
    """Return MuJoCo's model. With `side`, it is prepared for rendering randomized images of that size."""
    mujoco = import_mujoco()
    try:
        spec = (
            mujoco.MjSpec.from_file(scene.file) if Path(scene.file).exists() else mujoco.MjSpec.from_string(scene.text)
        )
        for key, name, items in (("body", scene.body, spec.bodies), ("camera", scene.camera, spec.cameras)):
            if name not in (names := [item.name for item in items]):
                raise SettingError(f"data.{key}", f'{scene.file} has no {key} "{name}". {suggest(name, names)}')
        if spec.body(scene.body).parent.name != "world":
            raise SettingError(
                "data.body", f'"{scene.body}" must be a direct child of worldbody, so that it can be moved alone.'
            )
        if side:
            _add_props(spec, mujoco, side)
        return spec.compile()
    except ValueError as error:
        raise SettingError(
            "data.path", f"MuJoCo cannot load {scene.file}: {' '.join(str(error).split())[:300]}"
        ) from None


def _add_props(spec: Any, mujoco: Any, side: int) -> None:
    """Add textures, distractors and lamps. They come last among the model's textures, materials and bodies."""
    quality = spec.visual.quality
    quality.numslices, quality.numstacks, quality.numquads, quality.offsamples, quality.shadowsize = 12, 8, 1, 0, 0
    spec.visual.global_.offwidth = spec.visual.global_.offheight = side
    for number in range(2 * TEXTURES):  # planes take flat textures, and solids cubes
        kind = mujoco.mjtTexture.mjTEXTURE_CUBE if number < TEXTURES else mujoco.mjtTexture.mjTEXTURE_2D
        spec.add_texture(
            name=f"regcli{number}",
            type=kind,
            builtin=mujoco.mjtBuiltin.mjBUILTIN_FLAT,
            width=TEXTURE_SIDE,
            height=TEXTURE_SIDE,
        )
        spec.add_material(name=f"regcli{number}", specular=0.2).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = (
            f"regcli{number}"
        )
    props = spec.worldbody.add_body(name="regcli")
    for _ in range(DISTRACTORS):
        props.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=[0.01] * 3,
            pos=[0, 0, 1],
            quat=[0, 1, 0, 0],
            contype=0,
            conaffinity=0,
            group=0,
        )
    for _ in range(LAMPS):
        props.add_light(diffuse=[0, 0, 0], specular=[0, 0, 0], castshadow=False)
