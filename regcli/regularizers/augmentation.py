"""Augmentation: which changes there are and how each is drawn. `imaging` applies them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import Field

from regcli.regularizers.base import ON, Card, Problem, Regularizer

if TYPE_CHECKING:
    from torch import Tensor

    from regcli.seeds import RandomStreams

GEOMETRY = ("flip", "vertical_flip", "rotate", "shift", "zoom", "crop")
# Safe on any image: nothing here mirrors a digit, a letter or a sign.
USUAL_FOR_IMAGES = {"rotate": 10.0, "shift": 0.1, "zoom": 0.1, "brightness": 0.2, "contrast": 0.2}


class Augmentation(Regularizer):
    card = Card(
        does="Changes each training example at random, anew in every epoch. Held-out data stays as it is.",
        helps="On images, more than any other regularizer, as long as the changes keep the label true.",
        usual="true, which is {rotate: 10, shift: 0.1, zoom: 0.1, brightness: 0.2, contrast: 0.2}; "
        "add flip: 0.5 for photos; {noise: 0.1} for tables",
        source="Simard et al. 2003",
    )
    stackable = True

    flip: float = Field(0.0, ge=0, le=1, description="The probability of mirroring left and right.")
    vertical_flip: float = Field(0.0, ge=0, le=1, description="The probability of mirroring top and bottom.")
    rotate: float = Field(0.0, ge=0, le=180, description="Turn by up to ± this many degrees.")
    shift: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Move by up to ± this share of each side; by whole pixels unless rotate, zoom or crop is on.",
    )
    zoom: float = Field(0.0, ge=0, lt=1, description="Scale by 1 ± this.")
    crop: float = Field(0.0, ge=0, lt=1, description="Cut away up to this share of each side, and stretch the rest.")
    brightness: float = Field(0.0, ge=0, le=1, description="Multiply the brightness by 1 ± this.")
    contrast: float = Field(0.0, ge=0, le=1, description="Multiply the contrast by 1 ± this.")
    hue: float = Field(0.0, ge=0, le=0.5, description="Turn the hue by up to ± this share of the colour wheel.")
    saturation: float = Field(0.0, ge=0, le=1, description="Multiply the saturation by 1 ± this.")
    gamma: float = Field(0.0, ge=0, lt=1, description="Raise the pixel values to the power 1 ± this.")
    blur: float = Field(0.0, ge=0, le=10, description="Gaussian blur with a σ of up to this many pixels.")
    median_blur: float = Field(0.0, ge=0, le=1, description="The probability of a 3x3 median filter.")
    noise: float = Field(
        0.0, ge=0, description="The σ of Gaussian noise: on pixels from 0 to 1, or on standardized columns."
    )
    erase: float = Field(0.0, ge=0, le=1, description="The probability of greying out a box of 2% to 33% of the area.")

    @classmethod
    def expand_short_form(cls, value: Any) -> Any:
        return dict(USUAL_FOR_IMAGES) if str(value).lower() in ON else super().expand_short_form(value)

    @classmethod
    def usual(cls, problem: Problem) -> Regularizer:
        if problem.positions:
            return cls.model_validate({name: value for name, value in USUAL_FOR_IMAGES.items() if name not in GEOMETRY})
        return cls.model_validate(True if problem.images else {"noise": 0.1})

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        used = [name for name, strength in self if strength]
        if problem.images is False:
            return {name: "it needs images; only noise applies to rows of numbers" for name in used if name != "noise"}
        if problem.positions and (moving := [name for name in used if name in GEOMETRY]):
            return dict.fromkeys(
                moving,
                (
                    "moving an image makes a position target false (if the targets do not depend on place, "
                    "size or direction, set data.positions=false)"
                ),
            )
        if problem.colour is False:
            return {name: "the images are grey" for name in used if name in ("hue", "saturation")}
        return {}

    def augment(self, x: Tensor, streams: RandomStreams) -> Tensor:
        from regcli.regularizers import imaging

        count = len(x)

        def around_one(name: str) -> Tensor:
            return streams.uniform(name, 1 - getattr(self, name), 1 + getattr(self, name), count)

        if any(getattr(self, name) for name in GEOMETRY):
            x = imaging.warp(x, self._geometry(x, streams))
        if self.brightness:
            x = imaging.brightness(x, around_one("brightness"))
        if self.contrast:
            x = imaging.contrast(x, around_one("contrast"))
        if self.saturation:
            x = imaging.saturation(x, around_one("saturation"))
        if self.hue:
            x = imaging.hue(x, streams.uniform("hue", -self.hue, self.hue, count))
        if self.gamma:
            x = imaging.gamma(x, around_one("gamma"))
        if self.blur:
            x = imaging.blur(x, streams.uniform("blur", 0, self.blur, count, 1).expand(-1, 2))
        if self.median_blur:
            x = imaging.median_blur(x, streams.chance("median_blur", self.median_blur, count))
        if self.noise:
            x = imaging.noise(x, self.noise, streams.generator("noise"))
        if self.erase:
            area = streams.uniform("erase", 0.02, 1 / 3, count, 1) * streams.chance("erase", self.erase, count)[:, None]
            x = imaging.erase(
                x, area, 3 ** streams.uniform("erase", -1, 1, count, 1), streams.uniform("erase", 0, 1, count, 2)
            )
        return x

    def _geometry(self, x: Tensor, streams: RandomStreams) -> Tensor:
        import torch

        from regcli.regularizers import imaging

        count = len(x)
        flips = [streams.chance("flip", self.flip, count), streams.chance("vertical_flip", self.vertical_flip, count)]
        kept = streams.uniform("crop", 1 - self.crop, 1, count, 2)
        shift = streams.uniform("shift", -self.shift, self.shift, count, 2)
        if not (self.rotate or self.zoom or self.crop) and self.shift * min(x.shape[2:]) >= 1:
            # By whole pixels, since resampling would blur the training images and not the held-out ones.
            sides = shift.new_tensor([x.shape[3], x.shape[2]])
            shift = (shift * sides).round() / sides
        return imaging.affine(
            aspect=x.shape[3] / x.shape[2],
            mirror=torch.stack(flips, 1),
            degrees=streams.uniform("rotate", -self.rotate, self.rotate, count),
            shift=shift,
            zoom=streams.uniform("zoom", 1 - self.zoom, 1 + self.zoom, count),
            window_size=kept,
            window_centre=0.5 + (1 - kept) * streams.uniform("crop", -0.5, 0.5, count, 2),
        )
