"""Losses for registration. Each takes `(y_true, y_pred, sample_weight=None, mask=None)`.

Tensors are `(batch, *spatial, channels)`, and all losses compute in float32.
"""

from keras_ureg.losses.adversarial import AdversarialLoss
from keras_ureg.losses.content import ContentLoss
from keras_ureg.losses.cycle_consistency import CycleConsistencyLoss
from keras_ureg.losses.deformation_field import DeformationFieldLoss
from keras_ureg.losses.dice import DiceLoss
from keras_ureg.losses.displacement_likelihood import displacement_likelihood
from keras_ureg.losses.inverse_consistency import InverseConsistencyLoss
from keras_ureg.losses.latent_matching import latent_matching
from keras_ureg.losses.local_ncc import LocalNCCLoss
from keras_ureg.losses.nmi import NMILoss
from keras_ureg.losses.perceptual import PerceptualLoss
from keras_ureg.losses.roughness import BendingPenalty, GradientPenalty
from keras_ureg.losses.ssim import SSIMLoss

__all__ = [
    "AdversarialLoss",
    "BendingPenalty",
    "ContentLoss",
    "CycleConsistencyLoss",
    "DeformationFieldLoss",
    "DiceLoss",
    "GradientPenalty",
    "InverseConsistencyLoss",
    "LocalNCCLoss",
    "NMILoss",
    "PerceptualLoss",
    "SSIMLoss",
    "displacement_likelihood",
    "latent_matching",
]
