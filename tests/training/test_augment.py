import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import autoaugment
from torchvision.transforms import functional as reference

from tal_study.settings.config import RunConfig
from tal_study.training.augment import Brightness, Crop, Cutout, Flip, Pipeline, ResizedCrop
from tal_study.training.autoaugment import AutoAugment

SAMPLES = 1500


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def image():
    """Smooth and lopsided, so that every crop, flip and shift moves its statistics."""
    y, x = np.mgrid[:32, :32]
    return torch.from_numpy(np.stack([6 * x + 30, 4 * y + x + 20, (x * y) // 5 + 10], axis=2).astype(np.uint8))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Crop(), transforms.RandomCrop(32, padding=4)),
        (Flip(), transforms.RandomHorizontalFlip()),
        (Brightness(), transforms.ColorJitter(brightness=63 / 255)),
        (ResizedCrop(32), transforms.RandomResizedCrop(32)),
        (AutoAugment("cifar10", 32), transforms.AutoAugment(autoaugment.AutoAugmentPolicy.CIFAR10, fill=[128] * 3)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_the_distribution_is_torchvisions(image, ours, theirs):
    batched = ours(image.expand(SAMPLES, -1, -1, -1), torch.rand(SAMPLES, ours.draws)).double()
    # Pillow rounds AutoAugment's colour operations differently from torchvision's own tensor code.
    source = image.permute(2, 0, 1) if isinstance(ours, AutoAugment) else Image.fromarray(image.numpy())
    single = [theirs(source) for _ in range(SAMPLES)]
    single = torch.stack([s if torch.is_tensor(s) else reference.pil_to_tensor(s) for s in single])
    single = single.permute(0, 2, 3, 1).double()
    for statistic in (
        lambda b: b[:, :16].mean((1, 2, 3)),
        lambda b: b[:, :, :16].mean((1, 2, 3)),
        lambda b: b.std((1, 2, 3)),
    ):
        assert ks_2samp(*(statistic(batch).round(decimals=6) for batch in (batched, single))).pvalue > 1e-3


@pytest.mark.parametrize("policy", ["cifar10", "imagenet"])
def test_every_autoaugment_operation_gives_torchvisions_pixels(policy):
    planes = torch.randint(20, 200, (3, 32, 32), dtype=torch.uint8)
    ours, theirs = AutoAugment(policy, 32), transforms.AutoAugment(autoaugment.AutoAugmentPolicy(policy))
    space = theirs._augmentation_space(10, (32, 32))
    for index, (name, _, level) in enumerate(step for pair in theirs.policies for step in pair):
        magnitude = 0.0 if level is None else float(space[name][0][level])
        expected = autoaugment._apply_op(planes, name, magnitude, transforms.InterpolationMode.NEAREST, [128.0] * 3)
        actual = ours.apply_rows(planes[None], torch.tensor([2 * index + 1]))[0]
        assert (actual.int() - expected.int()).abs().max() <= 1, name


def test_a_resized_crop_gives_pillows_pixels(image):
    crop, draws = ResizedCrop(32), torch.rand(20, ResizedCrop.draws)
    corners, extents = (part.int().tolist() for part in crop.boxes(32, draws))
    for actual, (left, top), (width, height) in zip(
        crop(image.expand(20, -1, -1, -1), draws), corners, extents, strict=True
    ):
        expected = reference.resized_crop(Image.fromarray(image.numpy()), top, left, height, width, [32, 32])
        assert np.abs(actual.numpy().astype(int) - np.asarray(expected)).max() <= 1


def test_cutout_zeroes_one_square_clipped_at_the_border():
    cut = Cutout()(torch.ones(2, 32, 32, 3, dtype=torch.uint8), torch.tensor([[0.5, 0.5], [0.0, 0.99]]))
    assert (cut == 0).all(3).sum((1, 2)).tolist() == [16 * 16, 8 * 9]


def test_evaluation_sees_the_normalised_centre_in_channels_last(image):
    batch = Pipeline(RunConfig(data_name="cifar100", image_size=28, crop_ratio=0.875, augment=("flip",)))(image[None])
    centre = reference.to_tensor(reference.center_crop(Image.fromarray(image.numpy()), [28, 28]))
    torch.testing.assert_close(
        batch[0], reference.normalize(centre, (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761))
    )
    assert batch.is_contiguous(memory_format=torch.channels_last)
