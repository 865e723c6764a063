"""Register two images and draw the result: `python register_films.py [FIXED MOVING]`."""

import sys

import numpy as np
import skimage

from keras_ureg import URegNet

if sys.argv[1:]:
    fixed, moving = sys.argv[1:]
else:
    moving = skimage.data.retina()[::11, ::11]
    fixed = skimage.transform.swirl(moving, strength=0.3, radius=120)

result = URegNet.from_pretrained("chestxray").register(fixed, moving)

motion = np.linalg.norm(result.field, axis=-1)[result.overlap]
print(f"Reliable: {result.reliable}. Mean motion: {motion.mean():.1f} px.")
result.plot("register_films.png")
