"""Rendering a MuJoCo scene for the task of Tobin et al.: finding an object on a table.

The scene is any MJCF file with a named body and camera.
"""

import numpy as np
import torch
from torch import Tensor

from regcli.data.synthetic.mjcf import (
    DISTRACTORS,
    GL_FIX,
    LAMPS,
    TEXTURE_SIDE,
    TEXTURES,
    Mjcf,
    compile_scene,
    import_mujoco,
)
from regcli.data.synthetic.patterns import degrade, make_textures
from regcli.data.synthetic.renderer import Look
from regcli.errors import SettingError, UserError
from regcli.regularizers import imaging
from regcli.seeds import RandomStreams


class SceneRenderer:
    """Samples the scenes of a batch at once and renders them in turn. Nothing is simulated; only poses change."""

    def __init__(self, scene: Mjcf, side: int, grey: bool, look: Look) -> None:
        self.side, self.grey = side, grey
        self.scene, self.factors, self.held_out = scene, look.factors, look.held_out
        self.mujoco, self.model = import_mujoco(), compile_scene(scene, side)
        self.data = self.mujoco.MjData(self.model)
        self.mujoco.mj_forward(self.model, self.data)
        try:
            self.renderer = self.mujoco.Renderer(self.model, side, side, max_geom=self.model.ngeom + 100)
        except Exception as error:
            raise UserError(f"MuJoCo cannot render here ({error}). {GL_FIX}") from None
        model, data = self.model, self.data
        self.camera, body = model.camera(scene.camera).id, model.body(scene.body).id
        self.target = np.flatnonzero(model.body_rootid[model.geom_bodyid] == body)
        if not len(self.target):
            raise SettingError("data.body", f'"{scene.body}" has no geom, so it cannot be seen.')
        self.home = data.xpos[body].copy()
        self.size = float(np.max(model.geom_rbound[self.target]))
        lowest = data.geom_xpos[self.target, 2] - (
            np.abs(data.geom_xmat[self.target, 6:]) * model.geom_aabb[self.target, 3:]
        ).sum(1)
        self.surface = float(lowest.min())
        self.rest = {
            name: getattr(data, name).copy()
            for name in ("geom_xpos", "geom_xmat", "cam_xpos", "cam_xmat", "light_xdir")
        }
        self.rest |= {
            name: getattr(model, name).copy() for name in ("geom_rgba", "geom_matid", "cam_fovy", "light_diffuse")
        }

    def render(self, numbers: np.ndarray, streams: RandomStreams) -> tuple[Tensor, np.ndarray]:
        count, reach = len(numbers), self.scene.reach / 100
        places = self.home[:2] + streams.host("place").uniform(-reach, reach, (count, 2))
        worlds = {name: np.repeat(values[None], count, 0) for name, values in self.rest.items()}
        self._move_target(worlds, places, streams.host("position"))
        self._add_distractors(worlds, places, streams.host("distractors"))
        self._move_camera(worlds, streams.host("camera"))
        self._place_lights(worlds, streams.host("lighting"))
        if self.factors.textures:
            self._paint(worlds, streams)

        pixels = np.empty((count, self.side, self.side, 3), np.uint8)
        live = [(getattr(self.data if "_x" in name else self.model, name), values) for name, values in worlds.items()]
        for number in range(count):
            for array, values in live:
                array[:] = values[number]
            self.renderer.update_scene(self.data, self.camera)
            self.renderer.render(out=pixels[number])
        x = torch.from_numpy(pixels).to(streams.device).permute(0, 3, 1, 2).contiguous() / 255
        x = imaging.grey(x) if self.grey else x
        if self.factors.noise:
            x = degrade(x, self.factors.noise, streams, 0.012)
        return x, 100 * places

    def close(self) -> None:
        self.renderer.close()

    def _move_target(self, worlds: dict[str, np.ndarray], places: np.ndarray, random: np.random.Generator) -> None:
        turn = _rotation_matrices(random.uniform(-np.pi, np.pi, (len(places), 1)) * self.factors.position * [0, 0, 1])
        offsets = worlds["geom_xpos"][:, self.target] - self.home
        worlds["geom_xpos"][:, self.target] = (
            offsets @ turn.mT + np.c_[places, np.full(len(places), self.home[2])][:, None]
        )
        frames = worlds["geom_xmat"][:, self.target].reshape(len(places), -1, 3, 3)
        worlds["geom_xmat"][:, self.target] = (turn[:, None] @ frames).reshape(len(places), -1, 9)

    def _add_distractors(self, worlds: dict[str, np.ndarray], places: np.ndarray, random: np.random.Generator) -> None:
        """Add boxes, cylinders and capsules of about half the target's size, never inside it."""
        shape, added, kinds = (len(places), DISTRACTORS), slice(-DISTRACTORS, None), self.mujoco.mjtGeom
        reach = self.scene.reach / 100
        spots = self.home[:2] + random.uniform(-reach, reach, (*shape, 2))
        present = random.random(shape) < random.random((len(places), 1)) * self.factors.distractors
        present &= np.linalg.norm(spots - places[:, None], axis=2) > 1.7 * self.size
        kind = random.choice([int(kinds.mjGEOM_BOX), int(kinds.mjGEOM_CYLINDER), int(kinds.mjGEOM_CAPSULE)], shape)
        size = self.size * random.uniform(0.25, 0.6, (*shape, 3))
        height = np.where(
            kind == int(kinds.mjGEOM_BOX),
            size[..., 2],
            size[..., 1] + size[..., 0] * (kind == int(kinds.mjGEOM_CAPSULE)),
        )
        for name, values in (
            ("geom_type", kind),
            ("geom_size", size),
            ("geom_group", np.where(present, 0, 5)),
        ):  # group 5 is not drawn
            worlds[name] = np.repeat(getattr(self.model, name)[None], len(places), 0)
            worlds[name][:, added] = values
        worlds["geom_xpos"][:, added] = np.dstack([spots, self.surface + height])
        worlds["geom_xmat"][:, added] = _rotation_matrices(
            random.uniform(0, np.pi, (np.prod(shape), 1)) * [0, 0, 1]
        ).reshape(*shape, 9)
        worlds["geom_rgba"][:, added, :3] = random.random((*shape, 3))

    def _move_camera(self, worlds: dict[str, np.ndarray], random: np.random.Generator) -> None:
        """Orbit the target's home, then look a little aside and zoom.

        Training orbits by up to 6° about each axis. The held-out camera is turned 6.5° to 8° about the vertical.
        """
        count, strength, camera = len(worlds["cam_xpos"]), self.factors.camera, self.camera
        degrees = random.uniform(-6, 6, (count, 3)) * strength
        if self.held_out:
            degrees[:, 2] = np.sign(degrees[:, 2]) * random.uniform(6.5, 8, count)
        orbit = _rotation_matrices(np.radians(degrees))
        aside = _rotation_matrices(np.radians(random.uniform(-1, 1, (count, 3)) * strength))
        arm = (worlds["cam_xpos"][:, camera] - self.home) * (1 + random.uniform(-0.03, 0.03, (count, 1)) * strength)
        worlds["cam_xpos"][:, camera] = self.home + (orbit @ arm[..., None])[..., 0]
        worlds["cam_xmat"][:, camera] = (orbit @ worlds["cam_xmat"][:, camera].reshape(-1, 3, 3) @ aside).reshape(-1, 9)
        worlds["cam_fovy"][:, camera] *= 1 + random.uniform(-0.05, 0.05, count) * strength

    def _place_lights(self, worlds: dict[str, np.ndarray], random: np.random.Generator) -> None:
        """Dim the scene's lights and add lamps: 35° to 90° above the horizon in training, 20° to 33° when held out."""
        shape, strength = (len(worlds["light_xdir"]), LAMPS), self.factors.lighting
        worlds["light_diffuse"] *= 1 - strength * random.uniform(0.3, 1, (shape[0], 1, 1))
        lowest, highest = (20, 33) if self.held_out else (35, 90)
        bearing = random.uniform(0, 2 * np.pi, shape)
        height = np.radians(random.uniform(lowest, highest, shape))
        outward = np.dstack([np.cos(bearing) * np.cos(height), np.sin(bearing) * np.cos(height), np.sin(height)])
        worlds["light_xpos"] = np.repeat(self.data.light_xpos[None], shape[0], 0)
        worlds["light_xpos"][:, -LAMPS:] = self.home + outward * 20 * self.scene.reach / 100
        worlds["light_xdir"][:, -LAMPS:] = -outward
        worlds["light_diffuse"][:, -LAMPS:] = (
            strength * random.uniform(0.1, 0.7, (*shape, 1)) * random.uniform(0.6, 1, (*shape, 3))
        )

    def _paint(self, worlds: dict[str, np.ndarray], streams: RandomStreams) -> None:
        """Make new textures for this batch, and give each surface of each image one of them with a tint."""
        model, random, shape = self.model, streams.host("surfaces"), worlds["geom_matid"].shape
        made = (
            make_textures(streams, 2 * TEXTURES, TEXTURE_SIDE, self.held_out)
            .mul(255)
            .round()
            .byte()
            .permute(0, 2, 3, 1)
            .cpu()
            .numpy()
        )
        self.renderer._gl_context.make_current()
        for texture, pixels in enumerate(made, model.ntex - 2 * TEXTURES):
            start, faces = model.tex_adr[texture], model.tex_height[texture] // TEXTURE_SIDE
            model.tex_data[start : start + faces * pixels.size] = np.tile(pixels.ravel(), faces)
            self.mujoco.mjr_uploadTexture(model, self.renderer._mjr_context, texture)
        flat = model.geom_type == int(self.mujoco.mjtGeom.mjGEOM_PLANE)
        painted = (random.random(shape) < self.factors.textures) & (worlds["geom_rgba"][..., 3] > 0)
        material = model.nmat - 2 * TEXTURES + TEXTURES * flat + random.integers(TEXTURES, size=shape)
        worlds["geom_matid"] = np.where(painted, material, worlds["geom_matid"])
        worlds["geom_rgba"][..., :3] = np.where(
            painted[..., None], random.uniform(0.7, 1, (*shape, 3)), worlds["geom_rgba"][..., :3]
        )


def _rotation_matrices(vectors: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    return Rotation.from_rotvec(vectors).as_matrix()
