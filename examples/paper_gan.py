"""Train the paper's GAN from random weights: `python paper_gan.py [PAIRS.h5]`.

`keras-ureg simulate` makes the file. Without one, a narrow network takes a few steps, which shows
the stages and is far too little to learn from.
"""

import sys

import keras
import skimage

from keras_ureg import SimulatedPairs, StoredPairs, paper_trainer

PERCEPTUAL = 0  # The paper's weight is 1, which downloads VGG16 and is slow on a CPU.

pairs: keras.utils.PyDataset
if sys.argv[1:]:
    pairs, trainer, epochs = StoredPairs(sys.argv[1]), paper_trainer(), 10
else:
    pairs = SimulatedPairs([skimage.data.retina()], size=32, batch_size=2, batches=5)
    trainer, epochs = paper_trainer(width=8, blocks=1), 1

for stage in ("autoencoder", "pretraining", "adversarial"):
    print(f"Stage: {stage}")
    trainer = trainer.with_stage(stage, {"perceptual": PERCEPTUAL * (stage == "adversarial")})
    trainer.compile(keras.optimizers.Adam(1e-3, beta_1=0.93))
    trainer.fit(pairs, epochs=epochs, verbose=2)

trainer.net.save_pretrained("paper_gan")
