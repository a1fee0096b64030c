"""A residual network of bottlenecks, as ResNet-50 is."""

import torch
from torch import Tensor, nn

from racing.workload import Workload, normal, randomized


def _layer(before: int, after: int, window: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, window, stride, window // 2, bias=False)
    return [convolution, nn.BatchNorm2d(after)]


class _Bottleneck(nn.Module):
    def __init__(self, before: int, neck: int, stride: int) -> None:
        super().__init__()
        after = 4 * neck
        self.body = nn.Sequential(
            *_layer(before, neck, 1),
            nn.ReLU(),
            *_layer(neck, neck, 3, stride),
            nn.ReLU(),
            *_layer(neck, after, 1),
        )
        self.shortcut = nn.Sequential(*_layer(before, after, 1, stride) if before != after else [])

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet(depths: tuple[int, ...], width: int, batch: int, side: int) -> Workload:
    layers = [*_layer(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(_Bottleneck(channels, width << stage, 2 if stage and not block else 1))
            channels = 4 * width << stage
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]
    return Workload(randomized(nn.Sequential(*layers)), normal((batch, 3, side, side)))
