"""Keras layers for registration networks. Tensors are `(batch, *spatial, channels)`."""

from keras_ureg.layers.cost_volume import CostVolume
from keras_ureg.layers.fields import BSpline, Compose, IntegrateVelocity, Warp
from keras_ureg.layers.local_normalization import LocalNormalization
from keras_ureg.layers.random_deformation import RandomDeformation

__all__ = [
    "BSpline",
    "Compose",
    "CostVolume",
    "IntegrateVelocity",
    "LocalNormalization",
    "RandomDeformation",
    "Warp",
]
