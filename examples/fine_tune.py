"""Fine-tune a preset on images that need no labels or pairs: `python fine_tune.py [IMAGE ...]`."""

import sys

import keras
import skimage

from keras_ureg import SimulatedPairs, URegNet, URegTrainer

images = sys.argv[1:] or [skimage.data.immunohistochemistry(), skimage.data.cell()]
batches = 200 if sys.argv[1:] else 5

trainer = URegTrainer(URegNet.from_pretrained("chestxray"))
trainer.compile(keras.optimizers.Adam(2e-4))
trainer.fit(SimulatedPairs(images, batch_size=8, batches=batches), epochs=4, verbose=2)

trainer.net.save_pretrained("fine_tuned")
print('Open it with URegNet.from_pretrained("fine_tuned"), or --model fine_tuned.')
