"""Each change against torchvision or SciPy at fixed parameters, and the way that parameters are drawn."""

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as TF
from scipy import ndimage

from regcli.regularizers import REGULARIZERS, imaging
from regcli.seeds import RandomStreams

Augmentation = REGULARIZERS["augmentation"]
X = torch.rand(2, 3, 20, 28, generator=torch.Generator().manual_seed(0))


def warp_part(mirror=(0, 0), degrees=0.0, shift=(0, 0), zoom=1.0, size=(1, 1), centre=(0.5, 0.5)):
    each = [torch.tensor([value] * 2, dtype=torch.float32) for value in (mirror, degrees, shift, zoom, size, centre)]
    return imaging.warp(X, imaging.affine(28 / 20, *each))


def close(ours, theirs, tolerance=2e-5):
    torch.testing.assert_close(ours, torch.as_tensor(theirs), atol=tolerance, rtol=0)


def test_flips():
    close(warp_part(mirror=(1, 0)), TF.horizontal_flip(X))
    close(warp_part(mirror=(0, 1)), TF.vertical_flip(X))


def test_rotate():
    close(warp_part(degrees=25), ndimage.rotate(X, 25, (2, 3), reshape=False, order=1, mode="nearest"))


def test_shift():
    close(warp_part(shift=(0.1, -0.125)), ndimage.shift(X, (0, 0, -2.5, 2.8), order=1, mode="nearest"))


def test_a_shift_by_itself_keeps_images_sharp_unless_it_is_under_a_pixel():
    dot = torch.zeros(200, 1, 20, 28)
    dot[:, :, 10, 14] = 1
    brightest, places = Augmentation(shift=0.1).augment(dot, RandomStreams(0)).flatten(1).max(1)
    close(brightest, torch.ones(200))
    assert (set((places // 28).tolist()), set((places % 28).tolist())) == (set(range(8, 13)), set(range(11, 18)))
    assert not torch.allclose(Augmentation(shift=0.01).augment(dot, RandomStreams(0)), dot, atol=0.01)


def test_a_large_batch_is_warped_as_its_images_are_one_by_one():
    x = torch.rand(25 * torch.get_num_threads(), 3, 96, 96)
    maps, bend = torch.randn(len(x), 2, 3), 0.1 * torch.randn(len(x), 2, 96, 96)
    each = [imaging.warp(*one[:2], bend=one[2]) for one in zip(x.split(1), maps.split(1), bend.split(1))]
    close(imaging.warp(x, maps, bend=bend), torch.cat(each), 1e-3)


def test_zoom_and_all_the_geometry_in_one_warp():
    close(warp_part(zoom=1.3), TF.affine(X, 0, [0, 0], 1.3, [0, 0], TF.InterpolationMode.BILINEAR))
    theirs = TF.affine(TF.horizontal_flip(X), -10, [1.4, 1], 1.6, [0, 0], TF.InterpolationMode.BILINEAR)
    close(warp_part(mirror=(1, 0), degrees=10, shift=(0.05, 0.05), zoom=1.6), theirs)


def test_crop():
    theirs = TF.resized_crop(X, 2, 7, 15, 14, [20, 28], antialias=False)
    close(warp_part(size=(0.5, 0.75), centre=(0.5, 9.5 / 20))[..., 1:-1, 1:-1], theirs[..., 1:-1, 1:-1])


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "gamma", "hue"])
def test_colour(name):
    values = [-0.3, 0.1] if name == "hue" else [0.6, 1.4]
    theirs = torch.stack([getattr(TF, f"adjust_{name}")(image, value) for image, value in zip(X, values)])
    close(getattr(imaging, name)(X, torch.tensor(values)), theirs, 2e-4)


def test_blur():
    ours = imaging.blur(X, torch.tensor([[0.7, 0.7], [1.5, 0.0]]))
    for image, sigma, blurred in zip(X, [(0, 0.7, 0.7), (0, 0, 1.5)], ours):
        inside, weight = (
            ndimage.gaussian_filter(p, sigma, mode="constant", truncate=8) for p in (image, torch.ones_like(image))
        )
        close(blurred, inside / weight)


def test_median_blur():
    ours = imaging.median_blur(X, torch.tensor([True, False]))
    close(ours[0], ndimage.median_filter(X[0], (1, 3, 3), mode="nearest"), 0)
    close(ours[1], X[1], 0)


def test_erase():
    ours = imaging.erase(X, torch.full((2, 1), 0.125), torch.full((2, 1), 2.0), torch.tensor([[0.0, 1.0]] * 2))
    close(ours, TF.erase(X, 15, 0, 5, 14, torch.tensor(0.5)), 0)


def test_noise_serves_rows_too():
    assert Augmentation(noise=0.2).augment(torch.zeros(2000, 5), RandomStreams(0)).std() == pytest.approx(0.2, rel=0.03)


@pytest.mark.parametrize("name", Augmentation.model_fields)
def test_each_example_has_its_own_draw(name):
    same = X[:1].repeat(64, 1, 1, 1)
    changed = Augmentation(**{name: 3 if name == "blur" else 0.4}).augment(same, RandomStreams(0))
    assert len(changed.unique(dim=0)) >= (2 if name in ("flip", "vertical_flip", "median_blur", "erase") else 55)
    assert torch.equal(same, X[:1].expand_as(same))
    assert changed.min() >= 0
    assert changed.max() <= 1 + 1e-6


def test_ranges_and_independence_of_draws():
    grey = torch.full((2000, 1, 4, 4), 0.5)
    factors = Augmentation(brightness=0.2).augment(grey, RandomStreams(0))[:, 0, 0, 0] * 2
    assert (factors.min(), factors.max()) == pytest.approx((0.8, 1.2), abs=0.005)
    close(
        Augmentation(brightness=0.2, rotate=30, contrast=0.5).augment(grey, RandomStreams(0))[:, 0, 0, 0] * 2, factors
    )


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_mixed_labels_match_the_mixed_pixels(name):
    y = torch.eye(3)[torch.arange(90) % 3]
    x, mixed = REGULARIZERS[name]().mix(y[:, :, None, None].repeat(1, 1, 9, 11), y, RandomStreams(0))
    close(x.mean((2, 3)), mixed)
    assert not np.allclose(mixed, y)
