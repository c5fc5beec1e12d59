"""A file as Keras 2 wrote them, which is the kind that Deeplearning4j imports, with the layers that have changed."""

import tf_keras
from reference import FOLDER, floats, save_answers
from tf_keras import layers

tf_keras.utils.set_random_seed(0)
signal = tf_keras.Input((12, 4, 2), name="signal")
x = signal
for layer in (
    layers.DepthwiseConv2D(2, padding="same"),
    layers.SeparableConv2D(4, 2, padding="same"),
    layers.Conv2DTranspose(4, 2, padding="same"),
    layers.BatchNormalization(),
    layers.Reshape((12, 16)),
    layers.Bidirectional(layers.LSTM(8, return_sequences=True)),
    layers.LSTM(8, recurrent_activation="hard_sigmoid"),
    layers.Dense(3),
):
    x = layer(x)
model = tf_keras.Model(signal, x)
model.compile("adam", "mse")
values = 20 * floats(3, 12, 4, 2)
save_answers("old", {"signal": values}, [model(values).numpy()])
model.save(FOLDER / "old.h5")
